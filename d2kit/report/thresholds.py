"""Precision, recall and counting against the score threshold.

``found`` and ``claimed`` are what :func:`outcomes.match` gives within classes.
"""

from typing import Any

import numpy as np

from ..data.records import Kind, Split
from .outcomes import Detections

_THRESHOLDS = np.arange(101) / 100


def _rates(
    split: Split, found: Detections, claimed: np.ndarray, thresholds: np.ndarray
) -> dict[str, np.ndarray]:
    """Over all boxes, for each threshold that keeps any."""

    def count_from(scores: np.ndarray) -> np.ndarray:
        return len(scores) - np.searchsorted(np.sort(scores), thresholds)

    thresholds = thresholds[thresholds <= found.scores.max(initial=-1)]
    kept, correct = count_from(found.scores), count_from(found.scores[claimed >= 0])
    wanted = max((split.kinds == Kind.OBJECT).sum(), 1)
    return {
        "score": thresholds,
        "precision": correct / kept,
        "recall": correct / wanted,
        "f1": 2 * correct / (kept + wanted),
    }


def best_threshold(split: Split, found: Detections, claimed: np.ndarray) -> dict[str, float]:
    """The score with the highest F1; of several, the highest."""
    if not (claimed >= 0).any():
        return {"score": 0.5, "precision": 0.0, "recall": 0.0, "f1": 0.0}
    rates = _rates(split, found, claimed, np.unique(found.scores)[::-1])
    return {name: float(values[rates["f1"].argmax()]) for name, values in rates.items()}


def curves(split: Split, found: Detections, claimed: np.ndarray) -> dict[str, list[float]]:
    rates = _rates(split, found, claimed, _THRESHOLDS)
    return {name: values.round(4).tolist() for name, values in rates.items()}


def count_errors(split: Split, found: Detections, threshold: float) -> dict[str, Any]:
    """How an image's number of detections differs from its number of objects."""
    counted = split.kinds == Kind.OBJECT
    true = np.bincount(split.owners[counted], minlength=len(split))

    def predicted_from(score: float) -> np.ndarray:
        return np.bincount(found.owners[found.scores >= score], minlength=len(split))

    predicted = predicted_from(threshold)
    candidates = [threshold, *_THRESHOLDS.tolist()]
    errors = [float(np.abs(predicted_from(score) - true).mean()) for score in candidates]
    return {
        "images": len(split),
        "objects": float(true.mean()),
        "error": errors[0],
        "bias": float((predicted - true).mean()),
        "exact": float((predicted == true).mean()),
        "least": {"score": candidates[np.argmin(errors)], "error": min(errors)},
        "pairs": np.unique(np.stack([true, predicted], 1), axis=0).tolist(),
        "by_class": _count_errors_by_class(split, found[found.scores >= threshold]),
    }


def _count_errors_by_class(split: Split, found: Detections) -> list[float | None]:
    """The mean over the images that have the class, in their labels or in their detections."""
    counted, classes = split.kinds == Kind.OBJECT, len(split.classes)
    true = split.owners[counted] * classes + split.labels[counted]
    predicted = found.owners * classes + found.labels
    cells, cell_of = np.unique(np.concatenate([true, predicted]), return_inverse=True)
    surplus = np.bincount(cell_of, np.repeat([-1, 1], [len(true), len(predicted)]))
    totals = np.bincount(cells % classes, np.abs(surplus), classes).tolist()
    images = np.bincount(cells % classes, minlength=classes).tolist()
    return [total / n if n else None for total, n in zip(totals, images, strict=True)]
