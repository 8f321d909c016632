"""A window of an image at another size, made from no more of the image than it shows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

# A window that shows more of the image's pixels than this is made in halves.
_SOURCE_PIXELS = 2**24


def resample(image: Any, size: Sequence[int], window: Sequence[int]) -> np.ndarray:
    """The XYXY ``window`` of what Pillow's bilinear resize of the whole image to ``size`` gives.

    Args:
        image: (H, W, 3) uint8, or anything that has such a shape and is sliced alike.
    """
    x0, y0, x1, y1 = map(int, window)
    (height, width), (new_height, new_width) = image.shape[:2], map(int, size)
    if (height, width) == (new_height, new_width):
        return image[y0:y1, x0:x1]
    columns, left, right = _source(x0, x1, width, new_width)
    rows, top, bottom = _source(y0, y1, height, new_height)
    if (right - left) * (bottom - top) > _SOURCE_PIXELS and y1 - y0 > 1:
        middle = (y0 + y1) // 2
        halves = (x0, y0, x1, middle), (x0, middle, x1, y1)
        return np.concatenate([resample(image, size, half) for half in halves])
    source = Image.fromarray(image[rows, columns])
    box = left, top, right, bottom
    return np.array(source.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, box))


def _source(start: int, end: int, length: int, new_length: int) -> tuple[slice, float, float]:
    """Along one axis: the pixels that the filter reads, and the window's ends among them."""
    first, last = start * length / new_length, end * length / new_length
    reach = max(length / new_length, 1) + 1
    read = slice(max(math.floor(first - reach), 0), min(math.ceil(last + reach), length))
    return read, first - read.start, last - read.start
