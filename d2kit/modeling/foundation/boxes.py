"""Operations on padded boxes that the model's parts share.

Shapes: B images, N boxes an image, G padded true boxes an image.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from diagnet_d2.heads.assignment import box_iou
from diagnet_d2.selection import take


class Matches(NamedTuple):
    """The true object that each box overlaps most. In an empty image the IoU is 0."""

    iou: Tensor  # (B, N)
    boxes: Tensor  # (B, N, 4)
    classes: Tensor  # (B, N)


def match(boxes: Tensor, gt_boxes: Tensor, gt_classes: Tensor) -> Matches:
    overlaps = box_iou(boxes[:, :, None], gt_boxes[:, None])
    iou, best = overlaps.masked_fill(gt_classes[:, None] < 0, 0).max(2)
    return Matches(iou, take(gt_boxes, best), gt_classes.gather(1, best))


def move_sides(boxes: Tensor, shares: Tensor) -> Tensor:
    """Move each side of ``boxes`` (..., 4) by a share (..., 4) of the box's width or height."""
    size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
    return boxes + shares * torch.cat([size, size], -1)


def jitter(boxes: Tensor, most: float) -> Tensor:
    """Move the sides by normal noise. Its deviation, as a share, is uniform up to ``most``."""
    return move_sides(boxes, most * torch.rand_like(boxes[..., :1]) * torch.randn_like(boxes))
