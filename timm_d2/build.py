"""Registered builders: each takes the place of Detectron2's ResNet builder of the same form."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool, LastLevelP6P7
from torch import nn

from .backbone import TimmBackbone, is_plain
from .stages import ResampledStages, blocks_for


def build_timm_stages(cfg: CfgNode, input_shape: ShapeSpec, stages: list[str]) -> Backbone:
    """The network ``MODEL.TIMM.NAME``, giving ``stages``, which are among res2..res5."""
    if not is_plain(cfg.MODEL.TIMM.NAME):
        return TimmBackbone(cfg, input_shape, stages)
    blocks = blocks_for(cfg.MODEL.TIMM.NAME, stages)
    return ResampledStages(TimmBackbone(cfg, input_shape, list(blocks.values())), blocks)


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """The stages that DiagNet's neck reads, or ``MODEL.RESNETS.OUT_FEATURES`` without DiagNet."""
    if "DIAGNET" in cfg.MODEL:
        return build_timm_stages(cfg, input_shape, cfg.MODEL.DIAGNET.IN_FEATURES)
    return build_timm_stages(cfg, input_shape, cfg.MODEL.RESNETS.OUT_FEATURES)


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """A timm network under FPN, with P6 subsampled from P5."""
    bottom_up = build_timm_stages(cfg, input_shape, cfg.MODEL.FPN.IN_FEATURES)
    return _fpn(cfg, bottom_up, LastLevelMaxPool())


@BACKBONE_REGISTRY.register()
def build_retinanet_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """A timm network under FPN, with RetinaNet's P6 and P7 computed from res5."""
    bottom_up = build_timm_stages(cfg, input_shape, cfg.MODEL.FPN.IN_FEATURES)
    return _fpn(cfg, bottom_up, retinanet_top_block(cfg, bottom_up))


def retinanet_top_block(cfg: CfgNode, bottom_up: Backbone) -> LastLevelP6P7:
    """P6 and P7, computed from res5."""
    return LastLevelP6P7(bottom_up.output_shape()["res5"].channels, cfg.MODEL.FPN.OUT_CHANNELS)


def _fpn(cfg: CfgNode, bottom_up: Backbone, top_block: nn.Module) -> FPN:
    node = cfg.MODEL.FPN
    return FPN(bottom_up, node.IN_FEATURES, node.OUT_CHANNELS, node.NORM, top_block, node.FUSE_TYPE)
