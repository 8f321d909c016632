"""Pascal VOC's own metric, fed from the same records as training."""

import logging
from collections import defaultdict

import numpy as np
import torch
from detectron2.evaluation import PascalVOCDetectionEvaluator
from detectron2.evaluation.pascal_voc_evaluation import voc_ap
from detectron2.utils import comm

from ..data.records import Kind, Split
from .matching import claim, overlaps, xywh

_THRESHOLDS = np.arange(50, 100, 5) / 100


class VOCEvaluator(PascalVOCDetectionEvaluator):
    """AP50 is the papers' mAP50: over 11 points for VOC2007, and the whole curve for VOC2012."""

    def __init__(self, split: Split) -> None:
        # The base constructor would look for XML files.
        self._cpu_device = torch.device("cpu")
        self._logger = logging.getLogger(__name__)
        self.split = split

    def evaluate(self) -> dict[str, dict[str, float]]:
        gathered = comm.gather(self._predictions, dst=0)
        if not comm.is_main_process():
            return {}
        table = np.array(
            [
                self._class_aps(label, [line for rank in gathered for line in rank[label]])
                for label in range(len(self.split.classes))
            ]
        )
        means = np.nanmean(table, axis=0)
        metrics = {"AP": means.mean(), "AP50": means[0], "AP75": means[5]}
        metrics |= {
            f"AP-{name}": row.mean() for name, row in zip(self.split.classes, table, strict=True)
        }
        return {"bbox": {name: 100 * float(value) for name, value in metrics.items()}}

    def _class_aps(self, label: int, lines: list[str]) -> list[float]:
        """AP at each threshold, from the base class's lines of image, score and 1-based box."""
        split = self.split
        wanted = int(((split.labels == label) & (split.kinds == Kind.OBJECT)).sum())
        if not wanted:
            return [np.nan] * len(_THRESHOLDS)
        fields = [line.rsplit(" ", 5) for line in lines]
        values = np.array([f[1:] for f in fields], float).reshape(-1, 5) - [0, 1, 1, 0, 0]
        by_image = defaultdict(list)
        for row, (name, *_) in enumerate(fields):
            by_image[name].append(row)

        order = np.argsort(-values[:, 0], kind="stable")
        claimed = np.full((len(_THRESHOLDS), len(lines)), -1)
        for index, image_id in enumerate(split.image_ids):
            if rows := by_image.get(str(image_id)):
                rows.sort(key=lambda row: -values[row, 0])
                objects = split.objects(index)
                objects = objects[split.labels[objects] == label]
                ious = overlaps(split, objects, xywh(values[rows, 1:]))
                # By VOC's rule a detection has only its nearest object, which may be taken.
                merit = np.where(ious == ious.max(1, keepdims=True, initial=0), ious, 0)
                difficult = split.kinds[objects] == Kind.DIFFICULT
                for i, threshold in enumerate(_THRESHOLDS):
                    columns = claim(np.where(merit > threshold, merit, 0), difficult)
                    claimed[i, rows] = np.append(objects, -1)[columns]

        aps = []
        for matches in claimed[:, order]:
            is_difficult = (matches >= 0) & (split.kinds[matches] == Kind.DIFFICULT)
            hits = (matches >= 0)[~is_difficult].cumsum()
            precision = hits / np.arange(1, len(hits) + 1)
            aps.append(voc_ap(hits / wanted, precision, split.benchmark == "voc2007"))
        return aps
