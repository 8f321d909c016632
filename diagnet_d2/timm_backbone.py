"""Any timm feature extractor as a Detectron2 backbone."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor


class TimmBackbone(Backbone):
    """Names each map as ResNet's of the same stride: res2 is stride 4, res5 is stride 32."""

    @configurable
    def __init__(
        self, *, name: str, out_features: list[str], pretrained: bool = False, in_channels: int = 3
    ) -> None:
        import timm  # Takes seconds, and Detectron2's own backbones do without it.

        super().__init__()
        if not timm.is_model(name):
            raise ValueError(f"MODEL.TIMM.NAME: timm has no model {name!r}")
        with torch.device("meta"):
            info: Any = timm.create_model(name, features_only=True).feature_info
        available = {f"res{int(math.log2(i['reduction']))}": n for n, i in enumerate(info.info)}
        if not set(out_features) <= available.keys():
            raise ValueError(f"{name} has the maps {list(available)}, not {out_features}")
        # Stages above the last of these are not built.
        indices = {f: available[f] for f in sorted(out_features)}
        self.model = timm.create_model(
            name,
            pretrained,
            features_only=True,
            in_chans=in_channels,
            out_indices=[*indices.values()],
        )
        self._out_features = list(indices)
        self._out_feature_strides = {f: info[i]["reduction"] for f, i in indices.items()}
        self._out_feature_channels = {f: info[i]["num_chs"] for f, i in indices.items()}
        self._channels_last = getattr(self.model, "output_fmt", None) == "NHWC"

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict:
        return {
            "name": cfg.MODEL.TIMM.NAME,
            "pretrained": cfg.MODEL.TIMM.PRETRAINED,
            "out_features": cfg.MODEL.DIAGNET.IN_FEATURES,
            "in_channels": input_shape.channels,
        }

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Map images (N, 3, H, W) to features (N, C, H / stride, W / stride) by name."""
        maps = self.model(x)
        if self._channels_last:
            maps = [m.permute(0, 3, 1, 2) for m in maps]
        return dict(zip(self._out_features, maps, strict=True))


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    return TimmBackbone(cfg, input_shape)


def build_bottom_up(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """The backbone that ``MODEL.DIAGNET.BOTTOM_UP`` names."""
    bottom_up = BACKBONE_REGISTRY.get(cfg.MODEL.DIAGNET.BOTTOM_UP)(cfg, input_shape)
    available, wanted = list(bottom_up.output_shape()), cfg.MODEL.DIAGNET.IN_FEATURES
    if not set(wanted) <= set(available):
        raise ValueError(f"MODEL.DIAGNET.IN_FEATURES is {wanted}; the backbone gives {available}")
    return bottom_up
