"""Any timm network as a Detectron2 backbone, alone or under FPN."""

from .backbone import TimmBackbone, available_maps, is_plain, traces_at_any_size
from .build import (
    build_retinanet_timm_fpn_backbone,
    build_timm_backbone,
    build_timm_fpn_backbone,
    build_timm_stages,
)
from .config import add_timm_config
from .stages import ResampledStages

__all__ = [
    "ResampledStages",
    "TimmBackbone",
    "add_timm_config",
    "available_maps",
    "build_retinanet_timm_fpn_backbone",
    "build_timm_backbone",
    "build_timm_fpn_backbone",
    "build_timm_stages",
    "is_plain",
    "traces_at_any_size",
]
