"""What people draw, as a box and a mask."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask as mask_util

from ...ops import segmentations
from ...utils.errors import UserError
from ..raw import RawSplit
from ..records import Problem
from . import label_runs

_ELLIPSE_POINTS = 64


@dataclass
class Shape:
    box: Sequence[float]  # XYXY
    mask: Any = None  # COCO's polygons or RLE
    is_turned: bool = False  # a rotated box, of which `box` is the upright bounds


def _bounds(points: np.ndarray) -> list[float]:
    return [*points.min(0).tolist(), *points.max(0).tolist()]


def _turned(points: np.ndarray, degrees: float, pivot: Any) -> np.ndarray:
    """Clockwise on the screen."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return ((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot).round(4)


def rectangle(box: Sequence[float], degrees: float = 0, pivot: Any = None) -> Shape:
    """The upright box around an XYXY box that is turned about ``pivot``, or its centre."""
    if not degrees or not math.isfinite(degrees):
        return Shape(box)
    x0, y0, x1, y1 = box
    corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], np.float64)
    corners = _turned(corners, degrees, corners.mean(0) if pivot is None else pivot)
    return Shape(_bounds(corners), is_turned=True)


def report_turned(raw: RawSplit, file: str, count: int) -> None:
    if count:
        message = f"{count:,} rotated boxes are read as the upright boxes around them"
        raw.problems.append(Problem(file, "", message))


def polygon(points: Any) -> Shape:
    try:
        array = np.array(points, np.float64).reshape(len(points), 2)
        return Shape(_bounds(array), [array.ravel().tolist()])
    except (TypeError, ValueError):
        raise UserError("its points must be pairs of numbers") from None


def ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> Shape:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii + centre
    return polygon(_turned(points, degrees, centre))


def bitmap(pixels: np.ndarray, left: int, top: int, size: tuple[int, int]) -> Shape:
    """``pixels`` (h, w), true on the object, placed in an image of ``size``."""
    height, width = size
    if not height or not width:
        raise UserError("a painted mask needs the image's width and height")
    pixels = pixels[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    if not pixels.any():
        return Shape([left, top, left, top])
    ((_, runs),) = label_runs.runs_by_value(pixels.astype(np.uint8))
    columns = runs[:, :1] // len(pixels)
    runs = runs - columns * len(pixels) + (columns + max(left, 0)) * height + max(top, 0)
    box, _, mask = label_runs.measure(runs, height, width)
    return Shape(box, msgspec.json.decode(mask))


def _merged(parts: list[Shape], size: tuple[int, int]) -> Shape:
    box = _bounds(np.reshape([part.box for part in parts], (-1, 2)))
    if all(isinstance(part.mask, list) for part in parts):
        return Shape(box, [points for part in parts for points in part.mask])
    masks = [part.mask for part in parts if isinstance(part.mask, dict) or len(part.mask[0]) >= 6]
    rles = [m if isinstance(m, dict) else segmentations.to_rle(m, *size) for m in masks]
    return Shape(box, {"size": size, "counts": mask_util.merge(rles)["counts"].decode()})


class Drawing:
    """Collects the shapes of one label file into ``raw``, and counts those that are no objects."""

    def __init__(self, raw: RawSplit, file: str) -> None:
        self.raw, self.file = raw, file
        self._objects: dict[Hashable, tuple[str, str, list[Shape]]] = {}
        self._skipped: Counter[str] = Counter()
        self._turned = 0

    def add(self, record: str, name: str, shape: Shape, group: Hashable = None) -> None:
        """The masks of one class in one ``group`` are parts of one object."""
        self._turned += shape.is_turned
        is_part = group is not None and shape.mask is not None
        key = (name, group) if is_part else len(self._objects)
        self._objects.setdefault(key, (record, name, []))[2].append(shape)

    def skip(self, kind: str) -> None:
        self._skipped[kind] += 1

    def refuse(self, record: str, error: UserError) -> None:
        self.raw.problems.append(Problem.of(self.file, error, record))

    def end_image(self) -> None:
        """Give the shapes so far to the last image of ``raw``."""
        for record, name, parts in self._objects.values():
            shape = parts[0] if len(parts) == 1 else _merged(parts, self.raw.recorded_sizes[-1])
            mask = msgspec.json.encode(shape.mask) if shape.mask else b""
            self.raw.add_object(record, self.raw.label_of(name), shape.box, mask=mask)
        self._objects.clear()

    def end_file(self) -> None:
        report_turned(self.raw, self.file, self._turned)
        if self._skipped:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in self._skipped.items())
            message = f"shapes that outline no object are left out ({kinds})"
            self.raw.problems.append(Problem(self.file, "", message))
