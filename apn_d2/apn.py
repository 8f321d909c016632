"""The APN neck.

Our reconstruction of Zhang, Yan, Cheng and Wang, Appl. Sci. 2020, 10(3), 883; see docs/apn.md.

Shapes: N images, S stages, C channels of the neck.
"""

import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import FPN, Backbone
from torch import Tensor, nn
from torch.nn import functional as F


class FeatureAttention(nn.Module):
    """The gates of one output level. They start at 1."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(channels, hidden)
        self.fc2 = nn.Linear(hidden, channels)
        nn.init.zeros_(self.fc2.weight)
        nn.init.zeros_(self.fc2.bias)

    def forward(self, means: Tensor) -> Tensor:
        """Map channel means (N, S * C) to gates (N, S * C) in (0, 2)."""
        logits = self.fc2(F.relu(self.fc1(means)))
        return 2 * logits.to(means.dtype).sigmoid()


class APN(FPN):
    """A pyramid in which every level is a gated mix of every stage.

    The lateral and output convolutions and the top block are FPN's, under FPN's names. The
    S * C-channel concatenation of the definition is never built: gates fold into per-image 1x1
    weights, and each stage is mixed at the lower of its own and the level's resolution.
    """

    compile_methods = ("neck",)

    @configurable
    def __init__(
        self,
        *,
        bottom_up: Backbone,
        in_features: list[str],
        out_channels: int = 256,
        norm: str = "",
        top_block: nn.Module | None = None,
        attention: bool = True,
        attention_dim: int = 64,
        fusion: str = "conv",
        test_square: int = 0,
    ) -> None:
        """
        Args:
            bottom_up, in_features, out_channels, norm, top_block: as for :class:`FPN`.
            attention: whether stages are gated.
            attention_dim: hidden width of the attention MLP.
            fusion: "conv" or "add".
            test_square: above 0, the :attr:`size_divisibility` at test time.
        """
        if fusion not in ("conv", "add"):
            raise ValueError(f"MODEL.APN.FUSION must be 'conv' or 'add', not {fusion!r}")
        super().__init__(bottom_up, in_features, out_channels, norm, top_block)
        shapes = bottom_up.output_shape()
        self.levels = [f"p{int(math.log2(shapes[f].stride))}" for f in in_features]
        self.channels, self.test_square = out_channels, test_square
        width = out_channels * len(in_features)

        self.attention = nn.ModuleDict()
        self.fusion: Any = nn.ModuleDict()
        for index, level in enumerate(self.levels):
            if attention:
                self.attention[level] = FeatureAttention(width, attention_dim)
            if fusion == "conv":
                self.fusion[level] = nn.Linear(width, out_channels)
                self.fusion[level].load_state_dict(self.fpn_fusion(index))
        # A linear lateral that does not narrow its input folds into the mix too, which spares
        # the largest map of the neck a pass in each direction.
        self._can_fold_finest = (
            fusion == "conv" and not norm and shapes[in_features[0]].channels <= out_channels
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, bottom_up: Backbone, top_block: nn.Module | None) -> dict:
        if cfg.MODEL.FPN.FUSE_TYPE != "sum":
            raise ValueError("APN needs MODEL.FPN.FUSE_TYPE 'sum'; use MODEL.APN.FUSION instead")
        return {
            "bottom_up": bottom_up,
            "top_block": top_block,
            "in_features": cfg.MODEL.FPN.IN_FEATURES,
            "out_channels": cfg.MODEL.FPN.OUT_CHANNELS,
            "norm": cfg.MODEL.FPN.NORM,
            "attention": cfg.MODEL.APN.ATTENTION,
            "attention_dim": cfg.MODEL.APN.ATTENTION_DIM,
            "fusion": cfg.MODEL.APN.FUSION,
            "test_square": cfg.MODEL.APN.SQUARE_TEST,
        }

    @property
    def size_divisibility(self) -> int:
        if self.test_square and not self.training:
            return self.test_square
        return self._size_divisibility

    @property
    def _fold_finest(self) -> bool:
        return self._can_fold_finest and not torch.jit.is_tracing()

    def fpn_fusion(self, index: int) -> dict[str, Tensor]:
        """The fusion weights with which level ``index`` is FPN's: the sum of stages >= index."""
        used = (torch.arange(len(self.levels)) >= index).float()
        weight = torch.kron(used[None], torch.eye(self.channels))
        return {"weight": weight, "bias": torch.zeros(self.channels)}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """
        Args:
            x: (N, 3, H, W) normalised images, zero-padded to :attr:`size_divisibility`.

        Returns:
            Maps of shape (N, C, H / stride, W / stride) by name, finest first.
        """
        stages = self.bottom_up(x)
        levels = self.neck([stages[f] for f in self.in_features], x)
        if stages[self.in_features[0]].is_contiguous():  # So are FPN's, which heads may rely on.
            levels = [level.contiguous() for level in levels]
        outputs = dict(zip(self.levels, levels, strict=True))
        if self.top_block is not None:
            levels = levels + self.top_block({**outputs, **stages}[self.top_block.in_feature])
        return dict(zip(self._out_features, levels, strict=True))

    def neck(self, stages: list[Tensor], images: Tensor) -> list[Tensor]:
        """Turn the stages of ``images`` into levels; both lists run from fine to coarse."""
        lateral_convs = self.lateral_convs[::-1]
        # pooled[s][k] is stage s at the resolution of level s + k.
        pooled = []
        for s, (stage, conv) in enumerate(zip(stages, lateral_convs, strict=True)):
            chain = [stage if s == 0 and self._fold_finest else conv(stage)]
            for _ in stages[s + 1 :]:
                chain.append(F.avg_pool2d(chain[-1], 2))
            pooled.append(chain)

        means = self._means([chain[-1] for chain in pooled], images) if self.attention else None
        outputs = []
        for index, level in enumerate(self.levels):
            gates = self.attention[level](means) if self.attention else None
            fused = None
            for s in reversed(range(len(stages))):
                mixed = self._mix(pooled[s][max(index - s, 0)], s, level, gates)
                if fused is None:
                    fused = mixed
                    if self.fusion:
                        fused = fused + self.fusion[level].bias[:, None, None].to(mixed.dtype)
                else:
                    fused = _add_upsampled(mixed, fused) if s >= index else mixed + fused
            assert fused is not None
            outputs.append(self.output_convs[-1 - index](fused))
        return outputs

    def _means(self, coarse: list[Tensor], images: Tensor) -> Tensor:
        """Channel means (N, S * C) of the laterals, over the coarsest cells that hold image."""
        n, _, h, w = coarse[-1].shape
        pixels = images.detach().permute(0, 2, 3, 1).reshape(n, h, self._size_divisibility, w, -1)
        cells = pixels.abs().amax(4).amax(2)[:, None] > 0
        cells = cells | ~cells.flatten(1).any(1).view(-1, 1, 1, 1)
        weights = cells.to(torch.promote_types(images.dtype, torch.float32))
        weights = weights / weights.sum((2, 3), keepdim=True)
        means = [(x * weights).sum((2, 3)) for x in coarse]
        if self._fold_finest:
            lateral = self.lateral_convs[-1]
            means[0] = F.linear(means[0], lateral.weight.flatten(1), lateral.bias).to(weights.dtype)
        return torch.cat(means, dim=1)

    def _mix(self, x: Tensor, stage: int, level: str, gates: Tensor | None) -> Tensor:
        """The share (N, C, H, W) of one stage, given as (N, C', H, W), in a level."""
        block = slice(stage * self.channels, (stage + 1) * self.channels)
        # The runtimes of an exported graph are fastest at constant weights.
        if not self.fusion or torch.jit.is_tracing():
            x = x if gates is None else x * gates[:, block, None, None].to(x.dtype)
            return (
                F.conv2d(x, self.fusion[level].weight[:, block, None, None]) if self.fusion else x
            )
        x = x.permute(0, 2, 3, 1)
        weight = self.fusion[level].weight[:, block].t()  # (C, C), or (N, C, C) once gated
        if gates is not None:
            weight = gates[:, block, None] * weight
        if stage == 0 and self._fold_finest:
            lateral = self.lateral_convs[-1]
            mixed = x.flatten(1, 2) @ (lateral.weight.flatten(1).t() @ weight)
            mixed = mixed + (lateral.bias[None] @ weight).to(mixed.dtype)
        else:
            mixed = x.flatten(1, 2) @ weight
        return mixed.reshape(x.shape[0], x.shape[1], x.shape[2], self.channels).permute(0, 3, 1, 2)


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    """``fine`` (N, C, 2H, 2W) plus the nearest upsampling of ``coarse`` (N, C, H, W)."""
    if torch.jit.is_tracing():
        return fine + F.interpolate(coarse, scale_factor=2.0)
    n, c, h, w = coarse.shape
    fine, coarse = fine.permute(0, 2, 3, 1), coarse.permute(0, 2, 3, 1)
    total = fine.reshape(n, h, 2, w, 2, c) + coarse[:, :, None, :, None]
    return total.reshape(n, 2 * h, 2 * w, c).permute(0, 3, 1, 2)
