"""Overlapping tiles that cover an image."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from ..utils.sizes import padded_size


class Grid:
    """As few tiles as cover the image, each no larger than they then need to be.

    Attributes:
        windows: (T, 4) XYXY, row by row, all of one size.
        cores: (T, 4) the part of each that is nearer to its middle than to another's.
    """

    def __init__(self, size: Sequence[int], tile: int, overlap: int) -> None:
        rows, columns = (_divide(int(length), tile, overlap) for length in size)
        boxes = np.array([np.stack([x, y], 1).ravel() for y, x in product(rows, columns)])
        self.windows, self.cores = boxes[:, :4].astype(int), boxes[:, 4:]

    def __len__(self) -> int:
        return len(self.windows)


def _divide(length: int, tile: int, overlap: int) -> np.ndarray:
    """Along one axis: each tile's start and end, and those of its core."""
    count = max(math.ceil((length - overlap) / (tile - overlap)), 1)
    side = min(padded_size(math.ceil((length + (count - 1) * overlap) / count)), tile, length)
    starts = np.linspace(0, length - side, count).round()
    borders = np.concatenate([[0], (starts[1:] + starts[:-1] + side) / 2, [length]])
    return np.stack([starts, starts + side, borders[:-1], borders[1:]], 1)
