"""The default model's backbone: a timm trunk and a detail path under a pyramid.

Shapes: B images of H x W pixels, C channels of the neck.
"""

from typing import NamedTuple

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from apn_d2 import APN
from timm_d2 import TimmBackbone, available_maps, is_plain

from .layers import Residual, conv_block

# The detail path's width at each stride.
DETAIL_CHANNELS = {4: 16, 8: 32, 16: 64}
_STRIDES = {"p3": 8, "p4": 16, "p5": 32}


class Features(NamedTuple):
    levels: list[Tensor]  # (B, C, H / stride, W / stride), finest first
    details: dict[int, Tensor]  # the detail path's maps by stride
    semantic: Tensor  # the trunk's deepest map, standardised


def default_trunk_features(name: str) -> list[str]:
    if not is_plain(name):
        return ["res3", "res4", "res5"]
    blocks = available_maps(name)
    return list(dict.fromkeys(blocks[max(len(blocks) * n // 6 - 1, 0)] for n in (4, 5, 6)))


def _resample(x: Tensor, stride: int, target: int) -> Tensor:
    if stride < target:
        return F.avg_pool2d(x, target // stride)
    if stride > target:
        return F.interpolate(x, scale_factor=stride / target)
    return x


class _GivenStages(Backbone):
    """Stands under a pyramid whose stages are computed elsewhere."""

    def __init__(self, channels: int, strides: dict[str, int]) -> None:
        super().__init__()
        self._out_features = list(strides)
        self._out_feature_strides = strides
        self._out_feature_channels = dict.fromkeys(strides, channels)

    def forward(self, stages: dict[str, Tensor]) -> dict[str, Tensor]:
        return stages


class _FPN(FPN):
    """Detectron2's FPN, with APN's way of taking stages."""

    def neck(self, stages: list[Tensor], images: Tensor) -> list[Tensor]:
        return list(self(dict(zip(self.in_features, stages, strict=True))).values())


_PYRAMIDS = {"apn": APN, "fpn": _FPN}


class FoundationNeck(Backbone):
    """Each map of the trunk joins the pyramid's stage of its own stride, or else the finest.

    A coarser stage that gets none takes the deepest map. The detail path, a few narrow
    convolutions on the pixels, joins the finest stage. After the pyramid, residual convolutions
    run from stride 16 down to stride 32, where they reach across the image, and back up.
    """

    @configurable
    def __init__(
        self, *, trunk: Backbone, levels: list[str], channels: int = 128, pyramid: str = "apn"
    ) -> None:
        """
        Args:
            trunk: called once a pass, and nothing but its maps is used.
            levels: [p4, p5] or [p3, p4, p5].
            pyramid: "apn" or "fpn".
        """
        super().__init__()
        if list(levels) not in (["p4", "p5"], ["p3", "p4", "p5"]):
            raise ValueError(
                f"MODEL.DIAGNET.HEAD.IN_FEATURES must be [p4, p5] or [p3, p4, p5], not {levels}"
            )
        if pyramid not in _PYRAMIDS:
            raise ValueError(f"MODEL.FOUNDATION.PYRAMID must be 'apn' or 'fpn', not {pyramid!r}")
        strides = {level: _STRIDES[level] for level in levels}
        finest = strides[levels[0]]
        self._out_features = list(levels)
        self._out_feature_strides = strides
        self._out_feature_channels = dict.fromkeys(levels, channels)

        self.trunk = trunk
        self.trunk_shapes = trunk.output_shape()
        self.deepest = list(self.trunk_shapes)[-1]
        self.standardize = nn.ModuleDict(
            {f: nn.BatchNorm2d(s.channels, affine=False) for f, s in self.trunk_shapes.items()}
        )
        self.projections = nn.ModuleList(
            nn.ModuleDict(
                {
                    f: nn.Conv2d(self.trunk_shapes[f].channels, channels, 1, bias=False)
                    for f in self._sources(stride, finest)
                }
            )
            for stride in strides.values()
        )
        self.detail = nn.ModuleList([conv_block(3, DETAIL_CHANNELS[4], 4, stride=4)])
        for stride in (8, 16):
            if stride <= finest:
                widths = DETAIL_CHANNELS[stride // 2], DETAIL_CHANNELS[stride]
                self.detail.append(conv_block(*widths, stride=2))
        self.detail_projection = nn.Conv2d(DETAIL_CHANNELS[finest], channels, 1, bias=False)

        self.pyramid = _PYRAMIDS[pyramid](
            bottom_up=_GivenStages(channels, strides),
            in_features=list(levels),
            out_channels=channels,
            norm="BN",
        )
        self.down = Residual(channels)
        self.coarse = nn.Sequential(Residual(channels), Residual(channels))
        self.up = nn.ModuleList(Residual(channels) for _ in levels[:-1])

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict:
        node = cfg.MODEL.FOUNDATION
        maps = node.TRUNK_FEATURES or default_trunk_features(cfg.MODEL.TIMM.NAME)
        return {
            "trunk": TimmBackbone(cfg, input_shape, maps),
            "levels": cfg.MODEL.DIAGNET.HEAD.IN_FEATURES,
            "channels": node.CHANNELS,
            "pyramid": node.PYRAMID,
        }

    @property
    def size_divisibility(self) -> int:
        return 32

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Map images (B, 3, H, W) to levels (B, C, H / stride, W / stride) by name."""
        return dict(zip(self._out_features, self.features(x).levels, strict=True))

    def features(self, images: Tensor) -> Features:
        """The levels, and the other maps that the heads read."""
        maps = {f: self.standardize[f](x) for f, x in self.trunk(images).items()}
        details, detail = {}, images
        for stride, conv in zip(DETAIL_CHANNELS, self.detail, strict=False):
            detail = details[stride] = conv(detail)

        stages: list[Tensor] = []
        strides = self._out_feature_strides.values()
        for stride, projections in zip(strides, self.projections, strict=True):
            parts = [] if stages else [self.detail_projection(detail)]
            for f, project in projections.named_children():
                parts.append(project(_resample(maps[f], self.trunk_shapes[f].stride, stride)))
            stages.append(sum(parts[1:], parts[0]))

        levels = self.pyramid.neck(stages, images)
        levels[-2] = self.down(levels[-2])
        levels[-1] = self.coarse(levels[-1] + F.avg_pool2d(levels[-2], 2))
        for i in reversed(range(len(self.up))):
            levels[i] = self.up[i](levels[i] + F.interpolate(levels[i + 1], scale_factor=2.0))
        return Features(levels, details, maps[self.deepest])

    def _sources(self, stride: int, finest: int) -> list[str]:
        """The trunk's maps that the stage of this stride takes."""
        own = [f for f, s in self.trunk_shapes.items() if max(s.stride, finest) == stride]
        if not own and stride > finest:
            return [self.deepest]
        return own


@BACKBONE_REGISTRY.register()
def build_foundation_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FoundationNeck:
    return FoundationNeck(cfg, input_shape)
