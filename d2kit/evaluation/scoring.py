"""COCO's metrics for a list of results. The matching itself is hotcoco's."""

import logging
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import hotcoco
import msgspec
import numpy as np
from pycocotools import mask as mask_util

from ..data.keypoints import to_coco
from ..data.records import Kind, Split
from ..ops.neighbours import xyxy
from .crowded import MAX_PAIRS, parts

# A COCO result in which "image_id" indexes a split's images and "category_id" its classes.
Result = dict[str, Any]
_Rows = list[dict[str, Any]]  # COCO annotations
_Sizes = dict[int, list[int]]  # by image id

logger = logging.getLogger(__name__)


def detection_limit(split: Split) -> int:
    """COCO's 100 an image; outside the benchmarks, more if some image has more objects."""
    most = int(split.counts.max(initial=0))
    return 100 if split.benchmark or most <= 100 else 100 * math.ceil(1.5 * most / 100)


def announce_limit(split: Split) -> int:
    """The :func:`detection_limit`, logged if it is not COCO's."""
    if (limit := detection_limit(split)) != 100:
        logger.info(f"Scoring up to {limit} detections an image, as the data is dense.")
    return limit


@dataclass
class Scores:
    """COCOeval's tables. They hold -1 where a class has no object of a size."""

    precision: np.ndarray  # (10 IoU thresholds, 101 recalls, classes, 4 sizes, 3 limits)
    recall: np.ndarray  # (10, classes, 4, 3)
    classes: list[str]
    limit: int

    def average_precision(self) -> dict[str, float]:
        """In per cent, under Detectron2's names."""
        table = self.precision[..., -1]
        metrics = {"AP": table[..., 0], "AP50": table[0, ..., 0], "AP75": table[5, ..., 0]}
        metrics |= {f"AP{size}": table[..., i] for i, size in enumerate("sml", 1)}
        metrics |= {f"AP-{name}": table[:, :, i, 0] for i, name in enumerate(self.classes)}
        return {name: percent(values) for name, values in metrics.items()}

    def average_recall(self) -> dict[str, float]:
        metrics = {f"AR{n}": self.recall[..., 0, i] for i, n in enumerate((1, 10, self.limit))}
        metrics |= {f"AR{size}": self.recall[..., i, -1] for i, size in enumerate("sml", 1)}
        return {name: percent(values) for name, values in metrics.items()}


def percent(values: np.ndarray) -> float:
    """The mean of a part of a table; NaN if it concerns no object."""
    values = values[values > -1]
    return round(100 * float(values.mean()), 10) if values.size else float("nan")


def score(split: Split, results: list[Result], task: str, limit: int) -> Scores:
    """
    Args:
        task: "bbox" or "segm".
        limit: how many detections of a class count in an image.
    """
    ids = ranked_ids(split)
    truth, found = ground_truth(split, ids, task), [_detection(r, ids, task) for r in results]
    sizes = dict(zip(ids, split.sizes.tolist(), strict=True))
    objects, detections = (Counter(row["image_id"] for row in rows) for rows in (truth, found))
    crowded = {image for image in ids if objects[image] * detections[image] > MAX_PAIRS}
    if not crowded:
        return _evaluate(sizes, truth, found, split.classes, task, limit)
    divided = _divided(sizes, truth, _best(found, limit), crowded)
    scores = _evaluate(*divided, split.classes, task, limit)
    # The limits of 1 and 10 concern whole images.
    few = _evaluate(sizes, truth, _best(found, 10), split.classes, task, limit)
    scores.precision[..., :2], scores.recall[..., :2] = few.precision[..., :2], few.recall[..., :2]
    return scores


def ranked_ids(split: Split) -> list[int]:
    """Equal scores are ranked by image id, so number the images in the order of their own ids."""
    order = sorted(
        range(len(split)), key=lambda i: (str(type(split.image_ids[i])), split.image_ids[i])
    )
    return (np.argsort(order) + 1).tolist()


def _evaluate(
    sizes: _Sizes, truth: _Rows, found: _Rows, classes: list[str], task: str, limit: int
) -> Scores:
    own = tables(sizes, truth, found, classes, task, max_dets=[1, 10, limit])
    return Scores(own["precision"], own["recall"], classes, limit)


def tables(
    sizes: _Sizes, truth: _Rows, found: _Rows, classes: list[str], task: str, **params: Any
) -> Any:
    """COCOeval's "precision" and "recall", under the ``params`` that differ from its own."""
    header = {
        "images": [
            {"id": image, "height": height, "width": width, "file_name": ""}
            for image, (height, width) in sizes.items()
        ],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(classes)],
    }
    true_set, found_set = (
        hotcoco.COCO({**header, "annotations": [{**a, "id": i} for i, a in enumerate(rows, 1)]})
        for rows in (truth, found)
    )
    evaluation = hotcoco.COCOeval(true_set, found_set, task)
    for name, value in params.items():
        setattr(evaluation.params, name, value)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval


def _best(found: _Rows, limit: int) -> _Rows:
    """The first ``limit`` of each class in each image."""
    seen: Counter = Counter()
    best = []
    for row in sorted(found, key=lambda row: -row["score"]):
        seen[key := (row["image_id"], row["category_id"])] += 1
        if seen[key] <= limit:
            best.append(row)
    return best


def _divided(
    sizes: _Sizes, truth: _Rows, found: _Rows, crowded: set[int]
) -> tuple[_Sizes, _Rows, _Rows]:
    """The same, with an image of its own for each part of a ``crowded`` one."""
    by_image: dict[int, tuple[_Rows, _Rows]] = {image: ([], []) for image in sorted(sizes)}
    for side, rows in enumerate((truth, found)):
        for row in rows:
            by_image[row["image_id"]][side].append(row)
    new_sizes: _Sizes = {}
    new_rows: tuple[_Rows, _Rows] = [], []
    for image, sides in by_image.items():
        numbers = tuple(np.zeros(len(rows), int) for rows in sides)
        if image in crowded:
            areas = np.array([row["area"] for row in sides[1]])
            numbers = parts(_corners(sides[0]), _corners(sides[1]), areas)
        first, count = len(new_sizes) + 1, max(own.max(initial=0) for own in numbers) + 1
        new_sizes |= dict.fromkeys(range(first, first + count), sizes[image])
        for new, rows, own in zip(new_rows, sides, numbers, strict=True):
            new += [
                row | {"image_id": first + n} for row, n in zip(rows, own.tolist(), strict=True)
            ]
    return new_sizes, *new_rows


def _corners(rows: _Rows) -> np.ndarray:
    boxes = np.array([row.get("bbox") or mask_util.toBbox(row["segmentation"]) for row in rows])
    return xyxy(boxes)


def _detection(result: Result, ids: list[int], task: str) -> dict[str, Any]:
    row = {
        "image_id": ids[result["image_id"]],
        "category_id": result["category_id"] + 1,
        "score": result["score"],
    }
    if task == "bbox":
        return {**row, "bbox": result["bbox"], "area": result["bbox"][2] * result["bbox"][3]}
    rle = result["segmentation"]
    return {**row, "segmentation": rle, "area": float(mask_util.area(rle))}


def ground_truth(split: Split, ids: list[int], task: str) -> list[dict[str, Any]]:
    rows = []
    columns = (split.owners, split.boxes, split.labels, split.kinds, split.areas)
    for j, (owner, (x0, y0, x1, y1), label, kind, area) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        # COCOeval ignores an object whose area is in no range, and still matches it by IoU.
        row = {
            "image_id": ids[owner],
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": -1.0 if kind == Kind.DIFFICULT else area,
            "iscrowd": int(kind >= Kind.CROWD),
        }
        if task == "segm" and (mask := split.masks[j]):
            row["segmentation"] = msgspec.json.decode(mask)
        elif task == "segm":
            # A mask found in the box of an object that has none counts neither for nor against.
            row |= {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]], "iscrowd": 1}
        elif task == "keypoints":
            row |= to_coco(split.keypoints[j])
        labels = range(len(split.classes)) if kind == Kind.IGNORE else [label]
        rows += [{**row, "category_id": index + 1} for index in labels]
    return rows
