"""Likely label errors, from where the labels and a model that has not seen them disagree.

Shapes: D detections of an image, G its labels, P pairs of the two that meet.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from ..data.records import Kind, Split
from ..ops.neighbours import area, intersection, iou, meeting_pairs

# The exponents and ramps below were chosen on errors planted in VOC's and BCCD's training splits.
_LEAST_SCORE = 0.1
# A label is as likely spurious as not if this share of those of its size have as little support.
_RARE = 0.12
# A finding loses half of its score if those of its kind above it number this share of the labels.
_COMMON = 0.05


class Detections(NamedTuple):
    boxes: np.ndarray  # (D, 4) XYXY
    scores: np.ndarray
    classes: np.ndarray


class Shape(NamedTuple):
    box: np.ndarray  # XYXY
    label: int


class Finding(NamedTuple):
    score: float  # from 0 to 1
    kind: str
    split: str
    image: int
    given: Shape | None  # the label in doubt
    suggested: Shape | None  # what the model sees; for a duplicate, the other label

    def as_json(self, split: Split) -> dict[str, Any]:
        def described(shape: Shape) -> dict[str, Any]:
            x0, y0, x1, y1 = shape.box.tolist()
            box = [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)]
            return {"bbox": box, "class": split.classes[shape.label]}

        shape = self.given or self.suggested
        assert shape is not None
        return {
            "file": split.files[self.image],
            "kind": self.kind,
            **described(shape),
            "score": round(self.score, 4),
            "split": self.split,
            "suggestion": self.suggested and described(self.suggested),
        }


class _Evidence:
    """A split's labels against its detections. Indices count through the whole split."""

    def __init__(self, split: Split, detections: Sequence[Detections]) -> None:
        self.split = split
        self.found = Detections(*map(np.concatenate, zip(*detections, strict=True)))
        self.images = np.repeat(np.arange(len(split)), [len(own.scores) for own in detections])
        self.d, self.g = _pairs(self.found.boxes, self.images, split.boxes, split.owners)
        self.iou = iou(self.found.boxes[self.d], split.boxes[self.g])
        self.alike = self.found.classes[self.d] == split.labels[self.g]
        self.scores = self.found.scores[self.d]  # (P,)

    def of_labels(self, values: np.ndarray) -> np.ndarray:
        """(G,) the highest of each label's ``values`` (P,), or 0."""
        return _highest(self.g, values, len(self.split.boxes))

    def of_detections(self, values: np.ndarray) -> np.ndarray:
        return _highest(self.d, values, len(self.images))

    def best_pairs(self, values: np.ndarray) -> np.ndarray:
        """For each label that has one above 0, its pair of the highest value."""
        order = np.argsort(-values, kind="stable")
        best = order[np.unique(self.g[order], return_index=True)[1]]
        return best[values[best] > 0]


class Trust:
    """For a score: how often a detection with it is of a labelled object, whatever the model."""

    def __init__(self, e: _Evidence) -> None:
        order = np.argsort(e.found.scores)
        hits = e.best_pairs(e.scores * e.alike * (e.iou > 0.5))
        overlaps = _highest(e.d[hits], e.iou[hits], len(order))[order]
        # The ends stand for what little data cannot show.
        self._scores = np.concatenate([[0], e.found.scores[order], [1]])
        self._found, self._tight = (
            isotonic_regression(np.concatenate([[0], overlaps > least, [1]])).x
            for least in (0.5, 0.75)
        )

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        # A little of the score itself ranks those that are trusted alike.
        return 0.9 * np.interp(scores, self._scores, self._found) + 0.1 * scores

    def tight(self, scores: np.ndarray) -> np.ndarray:
        """The same for an IoU of 0.75."""
        return 0.9 * np.interp(scores, self._scores, self._tight) + 0.1 * scores


def _highest(owners: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    highest = np.zeros(count)
    np.maximum.at(highest, owners, values)
    return highest


def _pairs(
    boxes: np.ndarray, images: np.ndarray, others: np.ndarray, other_images: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that meet within an image, found at once with the images laid side by side."""
    step = np.array([1, 0, 1, 0]) * (max(boxes.max(initial=0), others.max(initial=0)) + 2)
    return meeting_pairs(boxes + images[:, None] * step, others + other_images[:, None] * step)


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return ((values - zero) / (one - zero)).clip(0, 1)


# A score, and the indices of the label and of the detection that it concerns, or -1.
_Suspects = tuple[np.ndarray, np.ndarray, np.ndarray]


def _wrong_classes(e: _Evidence, trust: Trust) -> _Suspects:
    """The model sees the labelled object, and clearly prefers another name."""
    own = e.of_labels(e.scores * e.alike * (e.iou > 0.5))
    is_explained = e.of_detections(e.iou * e.alike)[e.d] > np.maximum(e.iou - 0.1, 0.5)
    rivals = e.scores * ~e.alike * ~is_explained * (e.iou > 0.5)
    p = e.best_pairs(rivals)
    lead = 1 - (own[e.g[p]] / rivals[p]).clip(max=1) ** 0.25
    return lead * trust(rivals[p]) ** 0.1 * _ramp(e.iou[p], 0.3, 0.55), e.g[p], e.d[p]


def _loose_boxes(e: _Evidence, trust: Trust) -> _Suspects:
    """The model's best box on the object is not the labelled one, and it is sure of its own."""
    is_nearest = e.iou >= e.of_detections(e.iou * e.alike)[e.d]
    p = e.best_pairs(e.scores * e.alike * is_nearest * (e.iou > 0.3))
    fitting = e.of_labels(e.scores * e.alike * (e.iou > 0.7))[e.g[p]]
    lead = 1 - (fitting / e.scores[p]).clip(max=1) ** 0.5
    # A box that also covers a neighbour is more likely the model's mistake.
    lead *= 1 - 0.3 * _ramp(e.of_detections(e.iou * e.alike * ~is_nearest)[e.d[p]], 0.1, 0.4)
    return lead * _ramp(e.iou[p], 0.78, 0.6) * trust.tight(e.scores[p]) ** 0.5, e.g[p], e.d[p]


def _spurious(e: _Evidence, trust: Trust) -> _Suspects:
    """The model sees nothing there, though it rarely misses objects of that size."""
    # The power leaves little to detections that only graze a label, and still ranks them.
    support = e.of_labels(e.scores * e.iou**8 * np.where(e.alike, 1, 0.5))
    judged, scores = np.flatnonzero(e.split.kinds == Kind.OBJECT), np.zeros(len(support))
    by_size = judged[np.argsort(area(e.split.boxes[judged]))]
    for group in np.array_split(by_size, np.clip(len(judged) // 200, 1, 6)):
        as_weak = np.searchsorted(np.sort(support[group]), support[group], "right") / len(group)
        scores[group] = _RARE / (_RARE + as_weak)
    found = trust(e.of_labels(e.scores * e.alike * (e.iou > 0.6)))
    return scores * (1 - found), np.arange(len(scores)), np.full(len(scores), -1)


def _missing(e: _Evidence, trust: Trust) -> _Suspects:
    """The model is sure of an object that no label accounts for."""
    found, split = e.found, e.split
    shared = area(intersection(found.boxes[e.d], split.boxes[e.g]))
    within = shared / area(found.boxes[e.d]).clip(min=1e-9)
    is_region = split.kinds[e.g] >= Kind.CROWD
    accounted = np.where(e.alike, _ramp(e.iou, 0.3, 0.5), _ramp(e.iou, 0.5, 0.7))
    accounted = np.maximum(accounted, (within > 0.7) * np.where(is_region, 1, 0.6 * e.alike))
    scores = trust(found.scores) * (1 - e.of_detections(accounted))
    # Of several detections on one object, the best speaks for all.
    d = np.flatnonzero(scores > _LEAST_SCORE)
    a, b = (d[i] for i in _pairs(found.boxes[d], e.images[d], found.boxes[d], e.images[d]))
    is_lesser = (iou(found.boxes[a], found.boxes[b]) > 0.4) & (found.scores[a] < found.scores[b])
    d = np.setdiff1d(d, a[is_lesser])
    return scores[d], np.full(len(d), -1), d


def _duplicates(split: Split) -> _Suspects:
    """Two labels on one place. Its last column is the earlier label."""
    a, b = _pairs(split.boxes, split.owners, split.boxes, split.owners)
    a, b = a[a > b], b[a > b]
    overlap, alike = iou(split.boxes[a], split.boxes[b]), split.labels[a] == split.labels[b]
    scores = np.where(alike, _ramp(overlap, 0.6, 0.85), 0.6 * _ramp(overlap, 0.85, 0.95))
    return scores * (split.kinds[b] < Kind.CROWD), a, b


def _tempered(scores: np.ndarray, labels: int) -> np.ndarray:
    """A disagreement that is common in the data is more likely the model's, or a convention."""
    higher = len(scores) - np.searchsorted(np.sort(scores), scores, "right")
    return scores * _COMMON / (_COMMON + higher / max(labels, 100))


def find_errors(name: str, split: Split, detections: Sequence[Detections]) -> Iterator[Finding]:
    """At most one for each label. Crowds are not judged, and difficult objects only by class."""
    evidence = _Evidence(split, detections)
    trust = Trust(evidence)
    best: dict[int, Finding] = {}
    kinds = {
        "duplicate": _duplicates(split),
        "wrong_class": _wrong_classes(evidence, trust),
        "loose_box": _loose_boxes(evidence, trust),
        "spurious": _spurious(evidence, trust),
        "missing": _missing(evidence, trust),
    }
    owners, found = split.owners, evidence.found
    for kind, (scores, labels, others) in kinds.items():
        scores = _tempered(scores, len(split.boxes))
        likely = scores > _LEAST_SCORE
        judged = Kind.DIFFICULT if kind in ("duplicate", "wrong_class") else Kind.OBJECT
        boxes, classes = (split.boxes, split.labels) if kind == "duplicate" else found[::2]
        for score, g, other in zip(scores[likely], labels[likely], others[likely], strict=True):
            suggested = Shape(boxes[other], int(classes[other])) if other >= 0 else None
            if g < 0:
                yield Finding(
                    float(score), kind, name, int(evidence.images[other]), None, suggested
                )
            elif split.kinds[g] <= judged and (g not in best or score > best[g].score):
                given = Shape(split.boxes[g], int(split.labels[g]))
                best[g] = Finding(float(score), kind, name, int(owners[g]), given, suggested)
    yield from best.values()
