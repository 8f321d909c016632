"""The attention pyramid network (APN), a replacement for FPN in Detectron2."""

from .apn import APN
from .build import (
    build_resnet_apn_backbone,
    build_retinanet_resnet_apn_backbone,
    build_retinanet_timm_apn_backbone,
    build_timm_apn_backbone,
)
from .config import add_apn_config
from .convert import convert_fpn_weights, match_fpn_config

__all__ = [
    "APN",
    "add_apn_config",
    "build_resnet_apn_backbone",
    "build_retinanet_resnet_apn_backbone",
    "build_retinanet_timm_apn_backbone",
    "build_timm_apn_backbone",
    "convert_fpn_weights",
    "match_fpn_config",
]
