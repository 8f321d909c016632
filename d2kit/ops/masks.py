"""Masks that are held as a small bitmap over a box: cropping, pasting and encoding them.

Shapes: R masks, M their side.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .segmentations import from_edges

# A GPU encodes masks in groups of at most this many pixels.
_GROUP_PIXELS = 2**26


def resample(masks: Tensor, boxes: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Bilinear values (R, H, W) of ``masks`` (R, M, M), which span ``boxes``, and are 0 beyond.

    Args:
        xs, ys: (R, W) and (R, H), or with 1 for R: the image coordinates to sample at.
    """
    rows, columns = pasting_factors(masks, boxes, xs, ys)
    with torch.autocast(masks.device.type, enabled=False):
        return rows @ columns


def pasting_factors(masks: Tensor, boxes: Tensor, xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
    """Matrices (R, H, M) and (R, M, W), whose product :func:`resample` gives."""
    cells = torch.arange(masks.shape[1], device=masks.device) + 0.5

    def weights(at: Tensor, start: Tensor, end: Tensor) -> Tensor:
        position = (at - start) / (end - start).clamp(min=1e-6) * masks.shape[1]
        return (1 - (position[:, :, None] - cells).abs()).clamp(min=0)

    along_x, along_y = (
        weights(xs, boxes[:, 0:1], boxes[:, 2:3]),
        weights(ys, boxes[:, 1:2], boxes[:, 3:4]),
    )
    with torch.autocast(masks.device.type, enabled=False):
        return along_y @ masks.float(), along_x.transpose(1, 2)


def crop(masks: Tensor, mask_boxes: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Training targets (R, size, size) bool over ``boxes``."""
    steps = (torch.arange(size, device=boxes.device) + 0.5) / size
    xs = boxes[:, 0:1] + steps * (boxes[:, 2:3] - boxes[:, 0:1])
    ys = boxes[:, 1:2] + steps * (boxes[:, 3:4] - boxes[:, 1:2])
    return resample(masks, mask_boxes, xs, ys) >= 0.5


def paste(probs: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """Full-size masks (R, height, width) bool, as Detectron2's ``paste_masks_in_image``."""
    xs, ys = (torch.arange(n, device=boxes.device)[None] + 0.5 for n in (width, height))
    if len(probs) * height * width <= _GROUP_PIXELS:
        return resample(probs, boxes, xs, ys) >= 0.5
    size = max(_GROUP_PIXELS // (height * width), 1)
    groups = zip(probs.split(size), boxes.split(size), strict=True)
    return torch.cat([resample(p, b, xs, ys) >= 0.5 for p, b in groups])


def within_boxes(
    probs: Tensor, boxes: Tensor, height: int, width: int
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """The rows and columns of each box, and that part of the mask that :func:`paste` would give."""
    corners = torch.cat([boxes[:, :2].floor(), boxes[:, 2:].ceil()], 1).int().tolist()
    for i, (x0, y0, x1, y1) in enumerate(corners):
        xs, ys = torch.arange(x0, min(x1, width)), torch.arange(y0, min(y1, height))
        inside = resample(probs[i : i + 1], boxes[i : i + 1], xs[None] + 0.5, ys[None] + 0.5)
        yield (slice(y0, y1), slice(x0, x1)), inside[0].numpy() >= 0.5


def paste_in_boxes(probs: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """What :func:`paste` gives. On a CPU, memory that no box covers is never touched."""
    if probs.is_cuda:
        return paste(probs, boxes, height, width)
    masks = np.zeros((len(probs), height, width), bool)
    for mask, (window, inside) in zip(
        masks, within_boxes(probs, boxes, height, width), strict=True
    ):
        mask[window] = inside
    return torch.from_numpy(masks)


def encode(probs: Tensor, boxes: Tensor, height: int, width: int) -> list[dict[str, Any]]:
    """The RLE of each mask that :func:`paste` would give, computed within its box alone."""
    corners = boxes.cpu().numpy()
    starts = np.floor(corners[:, :2]).astype(np.int64)
    extents = np.minimum(np.ceil(corners[:, 2:]).astype(np.int64), [width, height]) - starts
    size = max(_GROUP_PIXELS // (height * width), 1) if probs.is_cuda else 1
    rles = []
    for first in range(0, len(probs), size):
        group = slice(first, first + size)
        columns, rows = extents[group].max(0).clip(1).tolist()
        box = boxes[group]
        xs = box[:, 0:1].floor() + torch.arange(columns, device=box.device) + 0.5
        ys = box[:, 1:2].floor() + torch.arange(-1, rows + 1, device=box.device) + 0.5
        # Transposed, so that flips come in column order. The extra rows lie outside every box.
        inside = resample(
            probs[group].transpose(1, 2), box.view(-1, 2, 2).flip(2).flatten(1), ys, xs
        )
        inside = inside >= 0.5
        owner, x, y = (inside[..., 1:] != inside[..., :-1]).nonzero().cpu().numpy().T
        x0, y0 = starts[group][owner].T
        parts = np.split((x0 + x) * height + y0 + y, np.searchsorted(owner, range(1, len(box))))
        rles += [from_edges(edges, height, width) for edges in parts]
    return rles


class BoxMasks:
    """Bitmaps (R, M, M) over boxes (R, 4), as a field of ``Instances`` such as ``gt_masks``."""

    def __init__(self, masks: Tensor, boxes: Tensor) -> None:
        self.masks, self.boxes = masks, boxes

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: Any) -> "BoxMasks":
        return BoxMasks(self.masks[index], self.boxes[index])

    def to(self, *args: Any, **kwargs: Any) -> "BoxMasks":
        return BoxMasks(self.masks.to(*args, **kwargs), self.boxes.to(*args, **kwargs))

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        return crop(self.masks, self.boxes, boxes, mask_size)
