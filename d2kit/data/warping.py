"""A training batch's maps, made from whole images' maps as its pixels were made from the images.

Shapes: N samples, V views a sample, C channels.
"""

import numpy as np
import torch
from torch import Tensor

from ..ops.batch import Batch
from ..utils.sizes import SIZE_MULTIPLE, padded_size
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
    columns = (batch[name].numpy() for name in ("sources", "placements", "bounds"))
    for sample, views in enumerate(zip(*columns, strict=True)):
        for index, placement, bounds in zip(*views, strict=True):
            if index < 0:
                continue
            seen = cache.resizing(cache.split.sizes[index])[::-1]
            window = _needed_window(placement, bounds, seen)
            for name, own in cache.maps(int(index), window).items():
                own, stride = own.to(device, dtype), cache.shapes[name].stride
                (cells, along_x), (rows, along_y) = (
                    _taps(placement[i::2], bounds[i::2], stride, seen[i], window[i::2])
                    for i in (0, 1)
                )
                if len(along_y) and len(along_x):
                    mixed = (along_y.to(own) @ own.flatten(1)).view(len(along_y), own.shape[1], -1)
                    maps[name][sample, rows, cells] = along_x.to(own) @ mixed
    return maps


def _needed_window(placement: np.ndarray, bounds: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The XYXY part of a source of width and height ``seen`` that ``bounds`` show, and a margin."""
    corners = (bounds.reshape(2, 2) - placement[:2]) / (placement[2:] - placement[:2]) * seen
    limit = padded_size(seen) // SIZE_MULTIPLE
    first = np.floor(corners.min(0) / SIZE_MULTIPLE - 0.5).clip(0, limit - 1)
    last = np.ceil(corners.max(0) / SIZE_MULTIPLE + 0.5).clip(first + 1, limit)
    return SIZE_MULTIPLE * np.concatenate([first, last]).astype(int)


def _taps(
    ends: np.ndarray, bounds: np.ndarray, stride: int, seen: int, window: np.ndarray
) -> tuple[slice, Tensor]:
    """Along one axis: the cells within ``bounds``, and their bilinear weights on the source's.

    Args:
        ends: where the image starts and ends on the canvas; the wrong way round if it is flipped.
        seen: its length in the pixels that the source was computed from.
        window: where the source starts and ends in those. Its outer cells reach half a cell on.
    """
    first, last = (int(np.ceil(bound / stride - 0.5)) for bound in bounds)
    centres = (np.arange(first, last) + 0.5) * stride
    at = ((centres - ends[0]) / (ends[1] - ends[0]) * seen - window[0]) / stride
    length = (window[1] - window[0]) // stride
    weights = (1 - np.abs((at - 0.5).clip(0, length - 1)[:, None] - np.arange(length))).clip(0)
    weights[(at <= -0.5) | (at >= length + 0.5)] = 0
    return slice(first, last), torch.from_numpy(weights)
