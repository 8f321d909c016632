"""The objects of a label image, as runs of pixels in column order, without a bitmap for each."""

from collections.abc import Iterator

import cv2
import msgspec
import numpy as np

from ...ops import segmentations
from ..components import components

Box = tuple[int, int, int, int]


def runs_by_value(label: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each positive value of a (H, W) label, with the (R, 2) starts and ends of its runs.

    A run stays within its column.
    """
    # OpenCV transposes several times faster, but has no wider integers.
    columns = cv2.transpose(label) if label.itemsize <= 2 else np.ascontiguousarray(label.T)
    begins = np.ones(columns.shape, bool)
    np.not_equal(columns[:, 1:], columns[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    runs = np.stack([starts, np.append(starts[1:], columns.size)], axis=1)
    values = columns.ravel()[starts]
    runs, values = runs[values > 0], values[values > 0]
    yield from _grouped(runs, values)


def _grouped(runs: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(values, kind="stable")
    distinct, firsts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(runs[order], firsts[1:]), strict=False)


def pieces(runs: np.ndarray, height: int) -> list[np.ndarray]:
    """The runs of each connected piece. Pixels that meet at a corner are connected."""
    # With a spare row between columns, a run's neighbours are those that overlap it a column on.
    starts, ends = (runs + runs[:, :1] // height).T
    first = np.searchsorted(ends, starts + height + 1)
    counts = np.searchsorted(starts, ends + height + 1, "right") - first
    sources = np.repeat(np.arange(len(runs)), counts)
    targets = np.arange(len(sources)) + np.repeat(first - (counts.cumsum() - counts), counts)
    numbers = components(len(runs), np.stack([sources, targets], axis=1))
    return [part for _, part in _grouped(runs, numbers)]


def area(runs: np.ndarray) -> int:
    return int(np.diff(runs).sum())


def measure(runs: np.ndarray, height: int, width: int) -> tuple[Box, int, bytes]:
    """The XYXY box, the area and the JSON of the RLE."""
    columns, tops = np.divmod(runs[:, 0], height)
    bottom = (runs[:, 1] - columns * height).max()
    box = (int(columns[0]), int(tops.min()), int(columns[-1]) + 1, int(bottom))
    mask = msgspec.json.encode(segmentations.from_edges(runs.ravel(), height, width))
    return box, area(runs), mask
