"""The graph neck, as a backbone."""

import math

from detectron2.config import CfgNode, configurable
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from .bottom_up import build_bottom_up
from .graph import Graph, GraphBlock, resize_nearest


class DiagNeck(Backbone):
    """One graph for each input map, with optional laterals before and top-down fusion after."""

    @configurable
    def __init__(
        self,
        *,
        bottom_up: Backbone,
        in_features: list[str],
        grids: list[int],
        out_channels: int = 256,
        embed_dim: int = 64,
        residual: bool = True,
        fuse: bool = True,
    ) -> None:
        """
        Args:
            in_features: maps of ``bottom_up``, finest first. Outputs are named p3.. by stride.
            grids: nodes along a side of each map's graph.
            out_channels: width of the laterals, or 0 for none.
            embed_dim: the paper's L'.
            residual: output ``X + gain * Y`` in place of ``Y``.
            fuse: add each level to the next finer one, then apply a 3x3 convolution.
        """
        super().__init__()
        if len(grids) != len(in_features):
            raise ValueError(
                f"MODEL.DIAGNET.GRIDS {grids} needs one size for each of {in_features}"
            )
        shapes = [bottom_up.output_shape()[f] for f in in_features]
        widths = [out_channels or shape.channels for shape in shapes]
        if fuse and len(set(widths)) > 1:
            raise ValueError("MODEL.DIAGNET.FUSE needs levels of one width: set OUT_CHANNELS")
        self.bottom_up = bottom_up
        self.in_features = list(in_features)
        self.laterals = nn.ModuleList(
            Conv2d(shape.channels, out_channels, 1, bias=False) if out_channels else nn.Identity()
            for shape in shapes
        )
        self.graphs = nn.ModuleList(
            GraphBlock(width, embed_dim, grid, residual)
            for width, grid in zip(widths, grids, strict=True)
        )
        self.outputs = nn.ModuleList(
            Conv2d(width, width, 3, padding=1, bias=False, norm=nn.BatchNorm2d(width))
            for width in (widths if fuse else [])
        )
        strides = [shape.stride for shape in shapes]
        self._out_features = [f"p{int(math.log2(stride))}" for stride in strides]
        self._out_feature_strides = dict(zip(self._out_features, strides, strict=True))
        self._out_feature_channels = dict(zip(self._out_features, widths, strict=True))
        self._size_divisibility = max(*strides, bottom_up.size_divisibility)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict:
        node = cfg.MODEL.DIAGNET
        return {
            "bottom_up": build_bottom_up(cfg, input_shape),
            "in_features": node.IN_FEATURES,
            "grids": node.GRIDS,
            "out_channels": node.OUT_CHANNELS,
            "embed_dim": node.EMBED_DIM,
            "residual": node.RESIDUAL,
            "fuse": node.FUSE,
        }

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Map images (B, 3, H, W) to levels (B, C, H / stride, W / stride) by name."""
        return self.fuse(self.run_graphs(self.bottom_up(x))[0])

    def run_graphs(self, stages: dict[str, Tensor]) -> tuple[list[Tensor], list[Graph]]:
        """Each level before fusion, and its graph, from the maps of ``bottom_up``."""
        results = [
            block(lateral(stages[name]))
            for name, lateral, block in zip(
                self.in_features, self.laterals, self.graphs, strict=True
            )
        ]
        return [level for level, _ in results], [graph for _, graph in results]

    def fuse(self, levels: list[Tensor]) -> dict[str, Tensor]:
        if self.outputs:
            levels = list(levels)
            for i in reversed(range(len(levels) - 1)):
                size = (levels[i].shape[2], levels[i].shape[3])
                levels[i] = levels[i] + resize_nearest(levels[i + 1], size)
            levels = [conv(level) for conv, level in zip(self.outputs, levels, strict=True)]
        return dict(zip(self._out_features, levels, strict=True))


@BACKBONE_REGISTRY.register()
def build_diagnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> DiagNeck:
    return DiagNeck(cfg, input_shape)
