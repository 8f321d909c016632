"""Corrects a box from features sampled in and around it, and rates the result.

Shapes: B images, N boxes an image.
"""

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from diagnet_d2.heads.anchor_free import ciou_loss
from diagnet_d2.heads.assignment import box_iou

from ...ops import plain
from .boxes import Matches, move_sides
from .layers import conv_block, zero_linear
from .neck import DETAIL_CHANNELS, Features

# Samples along a side, and how far they reach from the centre, in box sides.
_GRID = 7
_REACH = 0.65
_LEVEL_DIM = 32
_DETAIL_DIM = 16
_DETAIL_STRIDE = 8
_HIDDEN = 256
# The quality of a box rises from 0 at this IoU to 1 at an exact fit.
_WORST_IOU = 0.4


def _sample(x: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """A map's values (B, N, points * C) on each box's grid, given in shares (B, N, side) of it."""
    if not plain.is_wanted():
        grid = torch.stack([xs.repeat(1, 1, _GRID), ys.repeat_interleave(_GRID, 2)], 3) * 2 - 1
        return F.grid_sample(x, grid, align_corners=False).permute(0, 2, 3, 1).flatten(2)
    images, boxes = int(xs.shape[0]), int(xs.shape[1])
    cells, maps = plain.as_cells(x, torch.arange(images * boxes) // boxes)
    xs, ys = xs.flatten(0, 1) * x.shape[3] - 0.5, ys.flatten(0, 1) * x.shape[2] - 0.5
    return plain.sample(cells, maps, xs, ys, repeat_border=False).reshape(images, boxes, -1)


class BoxRefiner(nn.Module):
    """One stage of a cascade (Cai and Vasconcelos, CVPR 2018), for boxes of any class."""

    def __init__(self, input_shape: ShapeSpec, min_iou: float) -> None:
        """
        Args:
            input_shape: of the finest level.
            min_iou: a box learns to move only if it overlaps an object by more than this.
        """
        super().__init__()
        self.min_iou = min_iou
        self.level = conv_block(input_shape.channels, _LEVEL_DIM, 1)
        self.detail = conv_block(DETAIL_CHANNELS[_DETAIL_STRIDE], _DETAIL_DIM, 1)
        self.embed_samples = nn.Linear((_LEVEL_DIM + _DETAIL_DIM) * _GRID**2, _HIDDEN)
        self.embed_size = nn.Linear(6, _HIDDEN)
        self.hidden = nn.Sequential(
            nn.LayerNorm(_HIDDEN),
            nn.SiLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.LayerNorm(_HIDDEN),
            nn.SiLU(),
        )
        self.predictor = zero_linear(_HIDDEN, 5)

    def forward(self, features: Features, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Corrected boxes (B, N, 4), and the logits (B, N) of their quality."""
        centre = (boxes[..., :2] + boxes[..., 2:]) / 2
        size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
        detail = features.details[_DETAIL_STRIDE]
        steps = torch.linspace(-_REACH, _REACH, _GRID, device=boxes.device)
        xs = (centre[..., :1] + size[..., :1] * steps) / (detail.shape[3] * _DETAIL_STRIDE)
        ys = (centre[..., 1:] + size[..., 1:] * steps) / (detail.shape[2] * _DETAIL_STRIDE)
        maps = self.level(features.levels[0]), self.detail(detail)
        samples = [_sample(x.float(), xs, ys) for x in maps]
        scale = (size / 64).log()
        x = self.embed_samples(torch.cat(samples, 2))
        x = x + self.embed_size(torch.cat([scale, scale.sin(), scale.cos()], 2))
        outputs = self.predictor(self.hidden(x)).float()
        return move_sides(boxes, 0.1 * outputs[..., :4]), outputs[..., 4]

    def losses(self, boxes: Tensor, logits: Tensor, matches: Matches) -> tuple[Tensor, Tensor]:
        """The box and quality losses of :meth:`forward`'s outputs, given its input's matches."""
        moves = matches.iou > self.min_iou
        box_loss = (ciou_loss(boxes, matches.boxes) * moves).sum() / moves.sum().clamp(min=1)
        iou = box_iou(boxes.detach(), matches.boxes).masked_fill(matches.classes < 0, 0)
        quality = ((iou - _WORST_IOU) / (1 - _WORST_IOU)).clamp(min=0)
        return 8 * box_loss, 4 * F.binary_cross_entropy_with_logits(logits, quality)
