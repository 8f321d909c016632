"""Registered builders: each takes the place of Detectron2's FPN builder of the same form."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, build_resnet_backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool

from timm_d2.build import build_timm_stages, retinanet_top_block

from .apn import APN


@BACKBONE_REGISTRY.register()
def build_resnet_apn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> APN:
    """ResNet or ResNeXt under APN, with P6 subsampled from P5."""
    return APN(cfg, build_resnet_backbone(cfg, input_shape), LastLevelMaxPool())


@BACKBONE_REGISTRY.register()
def build_retinanet_resnet_apn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> APN:
    """ResNet or ResNeXt under APN, with RetinaNet's P6 and P7 computed from res5."""
    bottom_up = build_resnet_backbone(cfg, input_shape)
    return APN(cfg, bottom_up, retinanet_top_block(cfg, bottom_up))


@BACKBONE_REGISTRY.register()
def build_timm_apn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> APN:
    """A timm network under APN, with P6 subsampled from P5."""
    bottom_up = build_timm_stages(cfg, input_shape, cfg.MODEL.FPN.IN_FEATURES)
    return APN(cfg, bottom_up, LastLevelMaxPool())


@BACKBONE_REGISTRY.register()
def build_retinanet_timm_apn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> APN:
    """A timm network under APN, with RetinaNet's P6 and P7 computed from res5."""
    bottom_up = build_timm_stages(cfg, input_shape, cfg.MODEL.FPN.IN_FEATURES)
    return APN(cfg, bottom_up, retinanet_top_block(cfg, bottom_up))
