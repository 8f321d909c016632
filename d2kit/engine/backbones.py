"""`--backbone`: the keys that put a config's model on a timm network."""

import timm

from ..checkpoint.weights import TIMM_SCHEME
from ..config import Settings
from ..config.loading import Layer, Origin
from ..utils.errors import UserError, nearest

# For each registered builder on a ResNet, the same on a timm network.
_ON_TIMM = {
    "build_resnet_backbone": "build_timm_backbone",
    "build_resnet_fpn_backbone": "build_timm_fpn_backbone",
    "build_resnet_apn_backbone": "build_timm_apn_backbone",
    "build_retinanet_resnet_fpn_backbone": "build_retinanet_timm_fpn_backbone",
    "build_retinanet_resnet_apn_backbone": "build_retinanet_timm_apn_backbone",
}
_BUILDER_KEYS = ("MODEL.BACKBONE.NAME", "MODEL.DIAGNET.BOTTOM_UP")


def backbone_layer(name: str, settings: Settings, options: Layer) -> Layer:
    """The values to go under ``options``, whose own builders are changed to timm's in place."""
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        hint = nearest(architecture, timm.list_models())
        raise UserError(f"--backbone: timm has no network {architecture}.{hint}")
    if "MODEL.TIMM.NAME" in options.values:
        raise UserError("--backbone and MODEL.TIMM.NAME both name the network; give one")
    values = {"MODEL.TIMM.NAME": architecture, "MODEL.WEIGHTS": TIMM_SCHEME + name}
    for key in _BUILDER_KEYS:
        if settings[key] in _ON_TIMM:
            target = options.values if key in options.values else values
            target[key] = _ON_TIMM[settings[key]]
    # Steps on other networks have not been recorded as CUDA graphs.
    return Layer("--backbone", Origin.COMMAND_LINE, values | {"SPEED.CUDA_GRAPHS": False})
