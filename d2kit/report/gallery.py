"""The report's pictures of errors: which images are shown, how, and in what orders."""

import base64
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..data.images import open_image
from ..data.levels import Levels
from ..ops.neighbours import area
from . import drawing
from .canvas import FEW, Canvas
from .outcomes import Outcomes, Verdict

# An image's "file", its count of each verdict, and once it is drawn its "picture" and "window".
Entry = dict[str, Any]

COLOURS = {
    Verdict.CORRECT: (0, 200, 110),
    Verdict.MISSED: (255, 185, 0),
    Verdict.FALSE_ALARM: (255, 40, 160),
    Verdict.WRONG_CLASS: (40, 140, 255),
}
MAX_BYTES = 8_000_000  # of the pictures on a page
_IMAGES, _SIDE, _QUALITY = 60, 640, 80
_SMALLEST_OBJECT = 20  # the median side, in the picture's pixels, below which a part is shown
_LARGEST_WINDOW = 8192  # it is read whole


def _errors(entry: Entry) -> int:
    return entry["missed"] + entry["false_alarm"] + entry["wrong_class"]


def _f1(entry: Entry) -> float:
    return 2 * entry["correct"] / (2 * entry["correct"] + _errors(entry) + entry["wrong_class"])


# The first in each order is the worst.
ORDERS: dict[str, Callable[[Entry], Any]] = {
    "all errors": lambda entry: -_errors(entry),
    "misses": lambda entry: -entry["missed"],
    "false alarms": lambda entry: -entry["false_alarm"],
    "wrong classes": lambda entry: -entry["wrong_class"],
    "count error": lambda entry: -abs(entry["false_alarm"] - entry["missed"]),
    "lowest F1": _f1,
}


def gallery(outcomes: Outcomes, levels: Levels) -> dict[str, Any]:
    """The orders take turns to choose an image, so each of them starts with its worst of all."""
    names = [verdict.name.lower() for verdict in Verdict]
    entries = {
        index: dict(zip(names, counts, strict=True))
        for index, counts in enumerate(outcomes.by_image().tolist())
        if any(counts[Verdict.MISSED :])
    }
    worst_first = sorted(entries.items(), key=lambda item: -_errors(item[1]))
    rankings = [sorted(worst_first, key=lambda item: key(item[1])) for key in ORDERS.values()]
    chosen = dict(itertools.chain.from_iterable(zip(*rankings, strict=True)))
    drawn = (
        {"file": Path(outcomes.split.files[index]).name, **entry, **_draw(outcomes, index, levels)}
        for index, entry in itertools.islice(chosen.items(), _IMAGES)
    )
    return {"with_errors": len(entries), "images": within(drawn, MAX_BYTES)}


def within(entries: Iterable[Entry], size: int) -> list[Entry]:
    """The first entries whose pictures fit into ``size`` bytes."""
    kept = []
    for entry in entries:
        size -= len(entry["picture"])
        if size < 0:
            break
        kept.append(entry)
    return kept


def _draw(outcomes: Outcomes, index: int, levels: Levels) -> Entry:
    boxes, verdicts, texts = _marks(outcomes, index)
    image = open_image(outcomes.split.files[index], levels)
    if window := _window(boxes, verdicts != Verdict.CORRECT, *image.shape[:2]):
        x0, y0, x1, y1 = window
        image, boxes = image[y0:y1, x0:x1], boxes - [x0, y0, x0, y0]
        inside = ((boxes[:, 2:] > 0) & (boxes[:, :2] < [x1 - x0, y1 - y0])).all(1)
        boxes, verdicts, texts = boxes[inside], verdicts[inside], texts[inside]
    canvas = Canvas(image, boxes, _SIDE)
    colours = [COLOURS[verdict] for verdict in verdicts.tolist()]
    canvas.add_shapes(colours)
    for error in np.flatnonzero(verdicts != Verdict.CORRECT).tolist():
        canvas.stress(error, colours[error])
    labels = [(text,) if text else () for text in texts]
    if canvas.has_room_for(labels):
        canvas.add_labels(labels, colours)
    encoded = drawing.encode(canvas.picture, quality=_QUALITY)
    return {"picture": base64.b64encode(encoded).decode(), "window": window}


def _marks(outcomes: Outcomes, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The XYXY boxes, verdicts and texts of an image's detections and misses, errors first."""
    split, span = outcomes.split, outcomes.found.span(index)
    found, objects = outcomes.found[span], split.objects(index)
    missed = objects[outcomes.is_missed[objects]]
    texts = []
    for verdict, label, true_label, score in zip(
        outcomes.verdicts[span], found.labels, outcomes.true_labels[span], found.scores, strict=True
    ):
        if verdict == Verdict.FALSE_ALARM:
            texts.append(f"{split.classes[label]} {score:.2f}")
        elif verdict == Verdict.WRONG_CLASS:
            texts.append(f"{split.classes[true_label]} taken for {split.classes[label]}")
        else:
            texts.append("")
    texts += [split.classes[label] for label in split.labels[missed]]
    boxes = np.concatenate([found.corners, split.boxes[missed]])
    verdicts = np.append(outcomes.verdicts[span], np.full(len(missed), Verdict.MISSED))
    order = np.argsort(-verdicts, kind="stable")
    return boxes[order], verdicts[order], np.array(texts, object)[order]


def _window(boxes: np.ndarray, is_error: np.ndarray, height: int, width: int) -> list[int] | None:
    """If a crowd would be too small to see, the XYXY part of the image with the most errors."""
    side = max(round(np.median(np.sqrt(area(boxes))) * _SIDE / _SMALLEST_OBJECT), _SIDE)
    if len(boxes) <= FEW or side >= max(height, width):
        return None
    side = min(side, _LARGEST_WINDOW)
    centres = (boxes[is_error, :2] + boxes[is_error, 2:]) / 2
    cells, counts = np.unique(centres // side, axis=0, return_counts=True)
    worst = centres[(centres // side == cells[counts.argmax()]).all(1)]
    size = np.minimum([width, height], side)
    start = ((worst.min(0) + worst.max(0) - size) / 2).clip(0, [width, height] - size).astype(int)
    return [*start.tolist(), *(start + size).tolist()]
