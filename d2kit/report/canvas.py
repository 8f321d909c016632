"""Shapes, labels and a legend on one picture, at sizes that suit how crowded it is."""

import itertools
import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ..data.images import Pixels, shrunk
from ..ops import segmentations
from . import lettering
from .palette import Colour, class_colour

# The words of a label. Each is set once and kept, so a new score does not set its name again.
Label = tuple[str, ...]

_LONGEST = 8192
_SMALLEST_TEXT = 11
FEW = 15  # objects that can be tinted and boxed without clutter
_DOT_SIDE = 5  # in pixels; an outline would cover a smaller object
_MASK_SAMPLES = 320  # along a side; a larger mask is enlarged from these
_LABEL_SHARE = 0.06  # of the picture, that labels may cover unasked
_LEGEND_ROWS = 8


class Canvas:
    """A copy of an RGB image, resized to a ``longest`` side, and the XYXY boxes of its objects."""

    def __init__(self, image: Pixels, boxes: np.ndarray, longest: int | None = None) -> None:
        longest = longest or min(max(image.shape[:2]), _LONGEST)
        self.picture = np.array(shrunk(image, longest), order="C")
        self._height, self._width = self.picture.shape[:2]
        self._scale = longest / max(image.shape[:2])
        limits = [self._width, self._height] * 2
        self._boxes = (np.reshape(boxes, (-1, 4)) * self._scale).round().clip(0, limits).astype(int)
        sides = np.sqrt((self._boxes[:, 2:] - self._boxes[:, :2]).clip(min=0).prod(1))
        side = float(np.median(sides)) if len(sides) else longest
        self._sides = sides.tolist()
        spacing = math.sqrt(self._height * self._width / max(len(sides), 1))
        self._line = max(round(min(longest / 400, max(side / 24, spacing / 150))), 1)
        text = min(longest / 55, spacing / 7, max(side / 4, longest / 90))
        self._text = max(round(text), _SMALLEST_TEXT)
        self._legend_text = max(longest // 64, _SMALLEST_TEXT)

    def add_shapes(
        self,
        colours: Sequence[Colour],
        masks: Iterable[segmentations.Segmentation | None] = (),
        shapes: str = "auto",
    ) -> None:
        """The first objects end on top."""
        is_crowded = len(self._boxes) > FEW
        usual = shapes
        if shapes == "auto":
            usual = "outlines" if is_crowded else "masks"
        masks = list(masks if usual in ("masks", "outlines") else ()) or [None] * len(colours)
        objects = zip(self._boxes.tolist(), self._sides, colours, masks, strict=True)
        for box, side, colour, mask in reversed(list(objects)):
            if shapes == "dots" or (shapes == "auto" and is_crowded and side < _DOT_SIDE):
                self._dot(box, side, colour)
                continue
            outlined = mask is not None and self._mask(box, mask, colour, tinted=usual == "masks")
            if not outlined or usual == "masks":
                self._box(box, colour, min(self._line, max(round(side / 4), 2)))

    def add_keypoints(
        self,
        objects: Iterable[np.ndarray],
        colours: Sequence[Colour],
        limbs: Sequence[tuple[int, int]] = (),
    ) -> None:
        """Each object's points (K, 3): x, y, and above 0 if it is shown."""
        for points, colour in zip(objects, colours, strict=True):
            places = (
                (points[:, :2] * self._scale).clip(-_LONGEST, 2 * _LONGEST).astype(int).tolist()
            )
            for a, b in limbs:
                if points[a, 2] > 0 and points[b, 2] > 0:
                    cv2.line(self.picture, places[a], places[b], colour, self._line, cv2.LINE_AA)
            for i in np.flatnonzero(points[:, 2] > 0).tolist():
                for fill, radius in (
                    ((0, 0, 0), self._line + 2),
                    (class_colour(i), self._line + 1),
                ):
                    cv2.circle(self.picture, places[i], radius, fill, cv2.FILLED, cv2.LINE_AA)

    def stress(self, index: int, colour: Colour) -> None:
        """Give one object a box that stands out from the others."""
        self._box(self._boxes[index].tolist(), colour, self._line + 2)

    def has_room_for(self, labels: Sequence[Label]) -> bool:
        """Whether the labels would leave the objects and the picture to be seen."""
        room = _LABEL_SHARE * self._height * self._width
        if len(labels) <= 3:
            room *= 3
        for label in labels:
            room -= sum(lettering.ink(word, self._text).size for word in label)
            if room < 0:
                return False
        return True

    def add_labels(self, labels: Sequence[Label], colours: Sequence[Colour]) -> int:
        """Put each at a corner of its box that is free of labels, and return how many had none.

        Of the free corners, it takes the one where it hides the least of any small objects.
        """
        if not any(labels):
            return 0
        cell, height = max(self._text // 4, 1), lettering.line_height(self._text)
        taken, small = np.zeros((2, self._height // cell + 1, self._width // cell + 1), bool)
        for (x0, y0, x1, y1), side in zip((self._boxes // cell).tolist(), self._sides, strict=True):
            if side < 3 * height:
                small[y0:y1, x0:x1] = True
        left_out = 0
        for (x0, y0, x1, y1), label, colour in zip(
            self._boxes.tolist(), labels, colours, strict=True
        ):
            if not label:
                continue
            words = [lettering.ink(word, self._text) for word in label]
            width = sum(word.shape[1] for word in words)
            free = {}
            for x, y in itertools.product((x0, x1 - width), (y0 - height, y1)):
                x = max(min(x, self._width - width), 0)
                y = max(min(y, self._height - height), 0)
                place = np.s_[y // cell : (y + height) // cell, x // cell : (x + width) // cell]
                if not np.count_nonzero(taken[place]):
                    free[x, y] = place
            if not free:
                left_out += 1
                continue
            (x, y), place = min(free.items(), key=lambda item: np.count_nonzero(small[item[1]]))
            taken[place] = True
            write(self.picture, np.hstack(words), x, y, colour)
        return left_out

    def add_legend(self, entries: Sequence[tuple[Label, Colour]]) -> None:
        """A list in the corner that has the fewest objects, if the picture is large enough."""
        height = lettering.line_height(self._legend_text)
        count = min(_LEGEND_ROWS, self._height // (3 * height))
        if not entries or not count:
            return
        if len(entries) > count > 1:
            more = (f"{len(entries) - count + 1} more classes",)
            entries = [*entries[: count - 1], (more, (255, 255, 255))]
        rows = [
            (np.hstack([lettering.ink(word, self._legend_text) for word in label]), colour)
            for label, colour in entries[:count]
        ]
        size = np.array([max(row.shape[1] for row, _ in rows), height * len(rows)])
        right, bottom = ([self._width, self._height] - size).clip(min=0).tolist()

        def objects_under(corner: tuple[int, int]) -> int:
            meets = (self._boxes[:, :2] < corner + size) & (self._boxes[:, 2:] > corner)
            return int(meets.all(1).sum())

        x, y = min([(0, 0), (right, 0), (0, bottom), (right, bottom)], key=objects_under)
        for i, (row, colour) in enumerate(rows):
            padded = np.pad(row, [(0, 0), (0, size[0] - row.shape[1])])
            write(self.picture, padded, x, y + i * height, colour)

    def _dot(self, box: list[int], side: float, colour: Colour) -> None:
        centre = (box[0] + box[2]) // 2, (box[1] + box[3]) // 2
        radius = max(self._line, round(min(side / 6, 3 * self._line)))
        cv2.circle(self.picture, centre, radius, colour, cv2.FILLED)

    def _box(self, box: list[int], colour: Colour, thickness: int) -> None:
        """The line grows outwards, so that it hides none of a small object."""
        x0, y0, x1, y1 = box
        for out in range(thickness):
            cv2.rectangle(self.picture, (x0 - out, y0 - out), (x1 - 1 + out, y1 - 1 + out), colour)

    def _mask(
        self, box: list[int], mask: segmentations.Segmentation, colour: Colour, tinted: bool
    ) -> bool:
        """Return whether any of the mask is in the picture."""
        x0, y0, x1, y1 = box
        size = y1 - y0, x1 - x0
        if min(size) <= 0:
            return False
        samples = min(size[0], _MASK_SAMPLES), min(size[1], _MASK_SAMPLES)
        bitmap = segmentations.rasterize(mask, np.array(box) / self._scale, *samples)
        bitmap = np.ascontiguousarray(bitmap)
        if samples != size:
            bitmap = cv2.resize(bitmap, size[::-1], interpolation=cv2.INTER_LINEAR_EXACT)
        if tinted:
            window = self.picture[y0:y1, x0:x1]
            cv2.copyTo(_tinted(window, colour, 0.3), bitmap, window)
        edges, _ = cv2.findContours(bitmap, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(x0, y0))
        thickness = 1 if tinted else max(min(self._line, min(size) // 24), 1)
        cv2.drawContours(self.picture, edges, -1, colour, thickness)
        return bool(edges)


def write(picture: np.ndarray, ink: np.ndarray, x: int, y: int, ground: Colour) -> None:
    """Black letters on a ground through which the picture shows. What does not fit is cut off."""
    window = picture[y : y + ink.shape[0], x : x + ink.shape[1]]
    paper = cv2.cvtColor(255 - ink[: window.shape[0], : window.shape[1]], cv2.COLOR_GRAY2RGB)
    light = tuple((2 * value + 255) // 3 for value in ground)
    window[:] = cv2.multiply(_tinted(window, light, 0.7), paper, scale=1 / 255)


def _tinted(window: np.ndarray, colour: Colour, strength: float) -> np.ndarray:
    mixing = np.column_stack([np.eye(3) * (1 - strength), np.multiply(colour, strength)])
    return cv2.transform(window, mixing)
