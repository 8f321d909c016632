"""DiagNet for Detectron2: a graph neck, its diagonal losses and two one-stage heads."""

from timm_d2 import TimmBackbone, build_timm_backbone

from .config import add_diagnet_config
from .diagonal import DiagonalLoss
from .graph import GraphBlock
from .heads import AnchorFreeHead, FullyConnectedHead
from .meta_arch import DiagNet
from .neck import DiagNeck, build_diagnet_backbone
from .plain_necks import build_conv_neck_backbone, build_plain_fpn_backbone

__all__ = [
    "AnchorFreeHead",
    "DiagNeck",
    "DiagNet",
    "DiagonalLoss",
    "FullyConnectedHead",
    "GraphBlock",
    "TimmBackbone",
    "add_diagnet_config",
    "build_conv_neck_backbone",
    "build_diagnet_backbone",
    "build_plain_fpn_backbone",
    "build_timm_backbone",
]
