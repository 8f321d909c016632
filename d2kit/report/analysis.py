"""What a report needs from the dataset, stored in the run so that it can do without it later."""

import base64
import importlib.metadata
import platform
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.images import open_image
from ..data.levels import Levels
from ..data.records import Kind, Split
from ..evaluation.coco import RecordsEvaluator
from ..evaluation.matching import match_image
from ..evaluation.scoring import Result, percent, score
from ..ops.neighbours import iou, meeting_pairs
from . import drawing

_WORST_IMAGES, _THUMBNAIL_SIDE = 6, 480


def analyse(evaluator: RecordsEvaluator, levels: Levels) -> dict[str, Any]:
    split = evaluator.split
    by_image = defaultdict(list)
    for result in sorted(evaluator.results, key=lambda r: -r["score"]):
        by_image[result["image_id"]].append(result)
    threshold = best_threshold(split, by_image)
    shown = {
        i: [r for r in found if r["score"] >= threshold["score"]] for i, found in by_image.items()
    }
    confusion, errors = confusion_matrix(split, shown)

    return {
        "classes": split.classes,
        "objects": np.bincount(
            split.labels[split.kinds == Kind.OBJECT], minlength=len(split.classes)
        ).tolist(),
        "threshold": threshold,
        "confusion": confusion.tolist(),
        "precision": evaluator.scores["bbox"].precision[0, :, :, 0, -1].T.round(3).tolist(),
        "ap_by_iou": {
            task: [percent(table) for table in scores.precision[..., 0, -1]]
            for task, scores in evaluator.scores.items()
        },
        "overlapping": _overlapping_scores(evaluator),
        "worst": [
            _example(split, i, shown.get(i, []), int(errors[i]), levels)
            for i in np.argsort(-errors, kind="stable")[:_WORST_IMAGES].tolist()
            if errors[i]
        ],
        "versions": _versions(),
    }


def _match(split: Split, index: int, results: list[Result], across_classes: bool) -> np.ndarray:
    boxes = np.array([r["bbox"] for r in results], float).reshape(-1, 4)
    labels = np.array([r["category_id"] for r in results], int)
    return match_image(split, index, boxes, labels, 0.5, across_classes)


def best_threshold(split: Split, by_image: dict[int, list[Result]]) -> dict[str, float]:
    """The score threshold with the highest F1 over all boxes at IoU 0.5."""
    rows = []
    for index, results in by_image.items():
        for result, j in zip(
            results, _match(split, index, results, across_classes=False).tolist(), strict=True
        ):
            if j < 0 or split.kinds[j] == Kind.OBJECT:
                rows.append((result["score"], j >= 0))
    if not any(hit for _, hit in rows):
        return {"score": 0.5, "precision": 0.0, "recall": 0.0, "f1": 0.0}
    scores, hits = np.array(sorted(rows, key=lambda row: -row[0])).T
    found, kept = hits.cumsum(), np.arange(1, len(rows) + 1)
    wanted = (split.kinds == Kind.OBJECT).sum()
    # A threshold cannot part equal scores.
    last_of_its_score = np.append(scores[1:] < scores[:-1], True)
    f1 = np.where(last_of_its_score, 2 * found / (kept + wanted), 0)
    i = f1.argmax()
    values = scores[i], found[i] / kept[i], found[i] / wanted, f1[i]
    return dict(zip(("score", "precision", "recall", "f1"), map(float, values), strict=True))


def confusion_matrix(split: Split, shown: dict[int, list[Result]]) -> tuple[np.ndarray, np.ndarray]:
    """Counts by true and predicted class, the last being background, and each image's errors."""
    background = len(split.classes)
    matrix, errors = np.zeros((background + 1,) * 2, int), np.zeros(len(split), int)
    for index in range(len(split)):
        results, objects = shown.get(index, []), split.objects(index)
        claimed = _match(split, index, results, across_classes=True).tolist()
        pairs = [
            (background if j < 0 else split.labels[j], result["category_id"])
            for result, j in zip(results, claimed, strict=True)
            if j < 0 or split.kinds[j] == Kind.OBJECT
        ]
        missed = set(objects[split.kinds[objects] == Kind.OBJECT].tolist()) - set(claimed)
        for truth, predicted in pairs + [(split.labels[j], background) for j in missed]:
            matrix[truth, predicted] += 1
            if truth != predicted:
                errors[index] += 1
    return matrix, errors


def _overlapping_scores(evaluator: RecordsEvaluator) -> dict[str, float]:
    """Box AP for the objects that overlap another by IoU 0.3; the rest are ignored."""
    split = evaluator.split
    kinds = np.maximum(split.kinds, Kind.DIFFICULT)
    for index in np.flatnonzero(split.counts > 1).tolist():
        objects = split.objects(index)
        objects = objects[split.kinds[objects] <= Kind.DIFFICULT]
        boxes = split.boxes[objects]
        a, b = meeting_pairs(boxes, boxes)
        crowded = objects[a[(a != b) & (iou(boxes[a], boxes[b]) >= 0.3)]]
        kinds[crowded] = split.kinds[crowded]
    limit = evaluator.scores["bbox"].limit
    scores = score(
        replace(split, kinds=kinds), evaluator.results, "bbox", limit
    ).average_precision()
    return {
        "objects": int((kinds == Kind.OBJECT).sum()),
        "AP": scores["AP"],
        "AP50": scores["AP50"],
    }


def _example(
    split: Split, index: int, results: list[Result], errors: int, levels: Levels
) -> dict[str, Any]:
    image = open_image(split.files[index], levels)
    pictures = {
        "truth": drawing.draw_truth(split, index, _THUMBNAIL_SIDE, levels),
        "prediction": drawing.draw_results(image, results, split.classes, _THUMBNAIL_SIDE),
    }
    encoded = {k: base64.b64encode(drawing.encode(v)).decode() for k, v in pictures.items()}
    name = Path(split.files[index]).name.encode(errors="replace").decode()
    return {"file": name, "errors": errors, **encoded}


def _versions() -> dict[str, str]:
    import detectron2
    import torchvision

    from .. import __version__

    return {
        "d2kit": __version__,
        "Detectron2": detectron2.__version__,
        "PyTorch": str(torch.__version__),
        "torchvision": str(torchvision.__version__),
        "NumPy": importlib.metadata.version("numpy"),
        "Python": platform.python_version(),
        "hardware": torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else platform.machine(),
    }
