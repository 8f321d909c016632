"""Detectron2's COCOEvaluator, fed from cleaned records, with no cache that could go stale."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from detectron2.evaluation import COCOEvaluator

from ..data.formats import wad_index
from ..data.records import Split
from ..inference.results import to_results
from ..utils.files import atomic_write
from . import submission
from .keypoints import score_keypoints
from .results_file import with_original_ids
from .scoring import Result, Scores, announce_limit, score


class RecordsEvaluator(COCOEvaluator):
    """After :meth:`evaluate`, the main process has ``results`` and each task's ``scores``."""

    def __init__(
        self,
        split: Split,
        masks: bool = False,
        output_dir: Path | None = None,
        sigmas: Sequence[float] | None = None,
    ) -> None:
        """
        Args:
            sigmas: of the keypoints, if those are scored. Empty takes the usual ones.
        """
        # The base constructor would load the ground truth from a JSON file.
        self._logger = logging.getLogger(__name__)
        self._distributed = True
        self._output_dir = None
        self._cpu_device = torch.device("cpu")
        self.split, self.masks, self.folder = split, masks, output_dir
        self.sigmas = sigmas
        self.results: list[Result] = []
        self.scores: dict[str, Scores] = {}
        self._index = {image_id: i for i, image_id in enumerate(split.image_ids)}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            index = self._index[record["image_id"]]
            results = to_results(output["instances"], index)
            self._predictions.append({"image_id": index, "instances": results})

    def _eval_predictions(self, predictions: list[dict[str, Any]], img_ids: Any = None) -> None:
        seen = np.bincount([p["image_id"] for p in predictions], minlength=len(self.split))
        if (seen != 1).any():
            raise RuntimeError(f"{(seen != 1).sum()} images were not predicted exactly once")
        predictions.sort(key=lambda prediction: prediction["image_id"])
        self.results = [result for prediction in predictions for result in prediction["instances"]]
        if self.folder is not None:
            self._write(self.folder)
        if not self.split.labelled:
            return
        limit = announce_limit(self.split)
        for task in ["bbox", "segm"] if self.masks and self.split.has_masks else ["bbox"]:
            self.scores[task] = score(self.split, self.results, task, limit)
            self._results[task] = self.scores[task].average_precision()
        if self.sigmas is not None and self.split.keypoint_counts.any():
            self._results["keypoints"] = score_keypoints(self.split, self.results, self.sigmas)

    def _write(self, folder: Path) -> None:
        results = with_original_ids(self.split, self.results)
        encoded = msgspec.json.encode(results)
        with atomic_write(folder / "coco_instances_results.json") as file:
            file.write(encoded)
        if self.split.labelled:
            return
        if self.split.category_ids == wad_index.CLASSES and self.masks:
            submission.write_wad_csv(folder / "submission.csv", results)
        else:
            submission.write_coco_zip(folder, encoded)
        self._logger.info(f"The split has no labels; its submission is in {folder}.")
