"""COCO's metrics for a list of results. The matching itself is hotcoco's."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import hotcoco
import msgspec
import numpy as np
from pycocotools import mask as mask_util

from ..data.records import Kind, Split

# A COCO result in which "image_id" indexes a split's images and "category_id" its classes.
Result = dict[str, Any]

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
    # Equal scores are ranked by image id, so number the images in the order of their own ids.
    order = sorted(
        range(len(split)), key=lambda i: (str(type(split.image_ids[i])), split.image_ids[i])
    )
    ids = (np.argsort(order) + 1).tolist()
    header = {
        "images": [
            {"id": ids[i], "height": height, "width": width, "file_name": ""}
            for i, (height, width) in enumerate(split.sizes.tolist())
        ],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(split.classes)],
    }
    detections = [_detection(r, ids, task) for r in results]
    truth, found = (
        hotcoco.COCO({**header, "annotations": [{**a, "id": i} for i, a in enumerate(rows, 1)]})
        for rows in (_ground_truth(split, ids, task), detections)
    )
    evaluation = hotcoco.COCOeval(truth, found, task)
    evaluation.params.max_dets = [1, 10, limit]
    evaluation.evaluate()
    evaluation.accumulate()
    tables: Any = evaluation.eval
    return Scores(tables["precision"], tables["recall"], split.classes, limit)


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


def _ground_truth(split: Split, ids: list[int], task: str) -> list[dict[str, Any]]:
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
        labels = range(len(split.classes)) if kind == Kind.IGNORE else [label]
        rows += [{**row, "category_id": index + 1} for index in labels]
    return rows
