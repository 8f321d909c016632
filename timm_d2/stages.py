"""ResNet-like stages from a plain ViT, whose own maps all have one stride."""

from detectron2.modeling import Backbone
from torch import Tensor, nn

from .backbone import TimmBackbone, available_maps

_STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}


def blocks_for(name: str, stages: list[str]) -> dict[str, str]:
    """The block that feeds each stage: res2 is a quarter of the way up, and res5 is the last."""
    if not stages or not set(stages) <= _STRIDES.keys():
        raise ValueError(f"{name} has the maps {list(_STRIDES)}, not {stages}")
    blocks = available_maps(name)
    return {
        stage: blocks[max(len(blocks) * quarter // 4 - 1, 0)]
        for quarter, stage in enumerate(_STRIDES, 1)
        if stage in stages
    }


def _resampler(channels: int, stride: int, target: int) -> tuple[nn.Sequential, int]:
    """Layers from ``stride`` to ``target``, and their width, which halves at each step up."""
    layers = nn.Sequential()
    while stride > target:
        if len(layers):
            layers.append(nn.GELU())
        layers.append(nn.ConvTranspose2d(channels, channels // 2, 2, stride=2))
        channels, stride = channels // 2, stride // 2
    if stride < target:
        layers.append(nn.AvgPool2d(target // stride))
    return layers, channels


class ResampledStages(Backbone):
    """Fine stages are learned upsamplings of shallow blocks; coarse ones average deep blocks."""

    def __init__(self, trunk: TimmBackbone, blocks: dict[str, str]) -> None:
        """
        Args:
            blocks: for each stage, the map of ``trunk`` that feeds it.
        """
        super().__init__()
        self.trunk = trunk
        self.blocks = blocks
        self.resamplers = nn.ModuleDict()
        self._out_features = list(blocks)
        self._out_feature_strides = {stage: _STRIDES[stage] for stage in blocks}
        self._out_feature_channels = {}
        for stage, block in blocks.items():
            shape = trunk.output_shape()[block]
            layers, channels = _resampler(shape.channels, shape.stride, _STRIDES[stage])
            self.resamplers[stage] = layers
            self._out_feature_channels[stage] = channels

    @property
    def size_divisibility(self) -> int:
        return 32

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Map images (N, 3, H, W) to stages (N, C, H / stride, W / stride) by name."""
        maps = self.trunk(x)
        return {stage: self.resamplers[stage](maps[block]) for stage, block in self.blocks.items()}
