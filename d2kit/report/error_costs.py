"""What each kind of error costs in box AP50, by TIDE's definitions (Bolya et al., ECCV 2020).

The cost of a kind is the AP that is gained by mending it and nothing else.

Shapes: D detections, C classes.
"""

from enum import IntEnum
from typing import Any, SupportsInt

import numpy as np

from ..data.records import Kind, Split
from ..ops.neighbours import iou, meeting_pairs
from .outcomes import MATCHING_IOU, Detections, object_counts

_BACKGROUND_IOU = 0.1
_RECALLS = np.linspace(0, 1, 101)


class Error(IntEnum):
    NONE = 0
    CLASS = 1
    LOCATION = 2
    BOTH = 3
    DUPLICATE = 4
    BACKGROUND = 5


def error_costs(split: Split, found: Detections, claimed: np.ndarray) -> dict[str, Any]:
    """The "AP50", and under "kinds" the "count" and "cost" of each.

    Args:
        found, claimed: what :func:`outcomes.match` gives within classes.
    """
    errors, targets = _classify(split, found, claimed)
    order = np.argsort(-found.scores, kind="stable")
    labels, errors, targets = found.labels[order], errors[order], targets[order]
    hits, wanted = errors == Error.NONE, object_counts(split)
    base = _mean_ap(labels, hits, wanted)

    # An object that nothing claims goes to the best of the errors that aim at it.
    is_free = split.kinds == Kind.OBJECT
    is_free[claimed[claimed >= 0]] = False
    aiming = np.flatnonzero(np.append(is_free, False)[targets])
    best = aiming[np.unique(targets[aiming], return_index=True)[1]]

    kinds = {}

    def record(name: str, count: SupportsInt, mended_ap: float) -> None:
        kinds[name] = {"count": int(count), "cost": max(mended_ap - base, 0)}

    for error in list(Error)[1:]:
        mended = best[errors[best] == error]
        new_labels, new_hits, kept = labels.copy(), hits.copy(), errors != error
        new_labels[mended] = split.labels[targets[mended]]
        new_hits[mended] = kept[mended] = True
        mended_ap = _mean_ap(new_labels[kept], new_hits[kept], wanted)
        record(error.name.lower(), (errors == error).sum(), mended_ap)

    unfound = np.bincount(split.labels[is_free], minlength=len(wanted))
    missed = unfound - np.bincount(split.labels[targets[best]], minlength=len(wanted))
    record("missed", missed.sum(), _mean_ap(labels, hits, wanted - missed))
    record("false_positives", (~hits).sum(), _mean_ap(labels[hits], hits[hits], wanted))
    record("false_negatives", unfound.sum(), _mean_ap(labels, hits, wanted - unfound))
    return {"AP50": base, "kinds": kinds}


def _classify(
    split: Split, found: Detections, claimed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's error, and the object that it would claim if mended, or -1."""
    (same, other), (same_object, other_object) = _nearest_objects(split, found, claimed < 0)
    # The first rule that holds decides.
    rules = {
        Error.NONE: claimed >= 0,
        Error.LOCATION: (same >= _BACKGROUND_IOU) & (same < MATCHING_IOU),
        Error.CLASS: other >= MATCHING_IOU,
        Error.DUPLICATE: same >= MATCHING_IOU,
        Error.BOTH: other > _BACKGROUND_IOU,
    }
    errors = np.select(list(rules.values()), list(rules), Error.BACKGROUND)
    mendable = [errors == Error.LOCATION, errors == Error.CLASS]
    return errors, np.select(mendable, [same_object, other_object], -1)


def _nearest_objects(
    split: Split, found: Detections, asked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best IoU (2, D) with an object of the same class and of another, and those objects."""
    ious, nearest = np.zeros((2, len(asked))), np.full((2, len(asked)), -1)
    corners = found.corners
    for image in np.unique(found.owners[asked]).tolist():
        span, objects = found.span(image), split.objects(image)
        own = span.start + np.flatnonzero(asked[span])
        objects = objects[split.kinds[objects] == Kind.OBJECT]
        a, b = meeting_pairs(corners[own], split.boxes[objects])
        own, objects = own[a], objects[b]
        overlap = iou(corners[own], split.boxes[objects])
        places = np.where(found.labels[own] == split.labels[objects], 0, 1), own
        np.maximum.at(ious, places, overlap)
        is_best = overlap == ious[places]
        nearest[places[0][is_best], own[is_best]] = objects[is_best]
    return ious, nearest


def _mean_ap(labels: np.ndarray, hits: np.ndarray, wanted: np.ndarray) -> float:
    """COCO's AP in per cent of detections that are best first. With nothing wanted it is 100."""
    order = np.argsort(labels, kind="stable")
    ends = np.bincount(labels, minlength=len(wanted)).cumsum()
    values = []
    for own, count in zip(np.split(hits[order], ends[:-1]), wanted.tolist(), strict=True):
        if count:
            correct = own.cumsum()
            precision = np.append(correct / np.arange(1, len(own) + 1), 0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            values.append(envelope[np.searchsorted(correct / count, _RECALLS)].mean())
    return 100 * float(np.mean(values)) if values else 100.0
