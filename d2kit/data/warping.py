"""A training batch's maps, made from whole images' maps as its pixels were made from the images.

Shapes: N samples, V views a sample, C channels.
"""

import numpy as np
import torch
from torch import Tensor

from ..ops.batch import Batch
from .feature_cache import FeatureCache


def warped_maps(
    batch: Batch, cache: FeatureCache, device: torch.device, dtype: torch.dtype
) -> Batch:
    """By name, (N, H / stride, W / stride, C): zero where a sample shows no image."""
    count, height, width, _ = batch["images"].shape
    maps = {
        name: torch.zeros(
            count, height // s.stride, width // s.stride, s.channels, dtype=dtype, device=device
        )
        for name, s in cache.shapes.items()
    }
    columns = (batch[name].tolist() for name in ("sources", "placements", "bounds"))
    for sample, views in enumerate(zip(*columns, strict=True)):
        for index, (x0, y0, x1, y1), (left, top, right, bottom) in zip(*views, strict=True):
            if index < 0:
                continue
            source = cache[index]
            seen_height, seen_width = cache.preprocess.view(cache.split.sizes[index]).size
            for name, shape in cache.shapes.items():
                own, stride = source[name].to(device, dtype), shape.stride
                rows, along_y = _taps((y0, y1), (top, bottom), stride, seen_height, own.shape[0])
                cells, along_x = _taps((x0, x1), (left, right), stride, seen_width, own.shape[1])
                if len(along_y) and len(along_x):
                    mixed = (along_y.to(own) @ own.flatten(1)).view(len(along_y), own.shape[1], -1)
                    maps[name][sample, rows, cells] = along_x.to(own) @ mixed
    return maps


def _taps(
    ends: tuple[float, float], bounds: tuple[float, float], stride: int, seen: int, length: int
) -> tuple[slice, Tensor]:
    """Along one axis: the cells within ``bounds``, and their bilinear weights on the source's.

    Args:
        ends: where the image starts and ends on the canvas; the wrong way round if it is flipped.
        seen: its length in the pixels that the source was computed from.
        length: the source's, in cells. Its last cell reaches half a cell beyond it.
    """
    first, last = (int(np.ceil(bound / stride - 0.5)) for bound in bounds)
    centres = (np.arange(first, last) + 0.5) * stride
    at = (centres - ends[0]) / (ends[1] - ends[0]) * seen / stride
    weights = (1 - np.abs((at - 0.5).clip(0, length - 1)[:, None] - np.arange(length))).clip(0)
    weights[(at <= -0.5) | (at >= length + 0.5)] = 0
    return slice(first, last), torch.from_numpy(weights)
