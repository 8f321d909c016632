"""What a report needs from the dataset, stored in the run so that it can do without it later."""

import base64
import importlib.metadata
import platform
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.images import open_image
from ..data.levels import Levels
from ..data.records import Kind, Split
from ..evaluation.coco import RecordsEvaluator
from ..evaluation.scoring import Result, percent, score
from ..ops.neighbours import area, iou, meeting_pairs
from . import drawing
from .error_costs import error_costs
from .gallery import gallery
from .outcomes import Detections, Outcomes, Verdict, match, object_counts
from .thresholds import best_threshold, count_errors, curves

_WORST_IMAGES, _THUMBNAIL_SIDE = 6, 480


def analyse(evaluator: RecordsEvaluator, levels: Levels) -> dict[str, Any]:
    split, every = evaluator.split, Detections.of(evaluator.results)
    found, claimed = match(split, every, across_classes=False)
    threshold = best_threshold(split, found, claimed)
    outcomes = Outcomes(split, every, threshold["score"])
    errors = outcomes.by_image()[:, Verdict.MISSED :].sum(1)
    shown = [r for r in evaluator.results if r["score"] >= threshold["score"]]
    return {
        "classes": split.classes,
        "objects": object_counts(split).tolist(),
        "threshold": threshold,
        "curves": curves(split, found, claimed),
        "confusion": outcomes.confusion().tolist(),
        "counts": count_errors(split, found, threshold["score"]),
        "error_costs": error_costs(split, found, claimed),
        "precision": evaluator.scores["bbox"].precision[0, :, :, 0, -1].T.round(3).tolist(),
        "ap_by_iou": {
            task: [percent(table) for table in scores.precision[..., 0, -1]]
            for task, scores in evaluator.scores.items()
        },
        "by_size": _scores_by_size(evaluator),
        "recall_by_side": _recall_by_side(outcomes),
        "overlapping": _overlapping_scores(evaluator),
        "gallery": gallery(outcomes, levels),
        "worst": [
            _example(split, i, [r for r in shown if r["image_id"] == i], int(errors[i]), levels)
            for i in np.argsort(-errors, kind="stable")[:_WORST_IMAGES].tolist()
            if errors[i]
        ],
        "versions": _versions(),
    }


def _scores_by_size(evaluator: RecordsEvaluator) -> list[dict[str, Any]]:
    """For COCO's small, medium and large objects."""
    areas = evaluator.split.areas[evaluator.split.kinds == Kind.OBJECT]
    counts, _ = np.histogram(areas, [0, 32**2, 96**2, np.inf])
    return [
        {
            "objects": count,
            "tasks": {
                task: {
                    "AP": percent(scores.precision[..., size, -1]),
                    "AP50": percent(scores.precision[0, ..., size, -1]),
                }
                for task, scores in evaluator.scores.items()
            },
        }
        for size, count in enumerate(counts.tolist(), 1)
    ]


def _recall_by_side(outcomes: Outcomes) -> list[dict[str, float]]:
    """In steps that double, since all objects of a dataset may have one of COCO's sizes."""
    split = outcomes.split
    steps = np.log2(np.sqrt(area(split.boxes)).clip(min=1)).astype(int)
    wanted = np.bincount(steps[split.kinds == Kind.OBJECT])
    correct = outcomes.claimed[outcomes.verdicts == Verdict.CORRECT]
    found = np.bincount(steps[correct], minlength=len(wanted)).tolist()
    return [
        {"side": 2**step, "objects": count, "recall": found[step] / count}
        for step, count in enumerate(wanted.tolist())
        if count
    ]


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
    return {"file": Path(split.files[index]).name, "errors": errors, **encoded}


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
