"""The network under DiagNet's necks."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone


def build_bottom_up(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """The backbone that ``MODEL.DIAGNET.BOTTOM_UP`` names."""
    bottom_up = BACKBONE_REGISTRY.get(cfg.MODEL.DIAGNET.BOTTOM_UP)(cfg, input_shape)
    available, wanted = list(bottom_up.output_shape()), cfg.MODEL.DIAGNET.IN_FEATURES
    if not set(wanted) <= set(available):
        raise ValueError(f"MODEL.DIAGNET.IN_FEATURES is {wanted}; the backbone gives {available}")
    return bottom_up
