"""The one path from images to detections, for scoring and prediction alike."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torch import Tensor

from diagnet_d2.padded import to_instances
from diagnet_d2.selection import nms_candidates

from ..checkpoint.loading import load_weights
from ..checkpoint.weights import Weights
from ..config.tasks import Task, task_of
from ..data.images import Pixels
from ..data.levels import Levels
from ..data.views import Preprocessor, to_output_size
from ..modeling.building import build_model
from ..modeling.interface import PaddedModel
from ..modeling.speed.folding import fold_for_inference
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast, has_bf16
from ..ops.batch import Batch
from ..ops.boxes import MAX_KERNEL_BOXES
from ..ops.dispatch import has_kernels
from ..utils.errors import UserError
from .augmenting import Augmented
from .tiling import Tiler

# A detection with this score is likely an object.
_LIKELY = 0.2
# An object takes several of the candidates that a limit allows for. So where likely objects fill
# this share of the limit, others may have been dropped.
_FULL = 1 / 3
_HIGHEST_LIMIT = 2**15

logger = logging.getLogger(__name__)


def _detect(model: PaddedModel, amp: bool, batch: Batch) -> dict[str, Tensor]:
    with torch.no_grad(), autocast(batch["images"].device, amp):
        return to_output_size(model.detect(batch), batch)


class Detector:
    """A trained model, made ready for inference."""

    def __init__(self, cfg: CfgNode, weights: Weights) -> None:
        self.cfg, self.device = cfg, torch.device(cfg.MODEL.DEVICE)
        self.levels, self.preprocess = Levels.from_config(cfg), Preprocessor.from_config(cfg)
        on_gpu = self.device.type == "cuda"
        # Images of other sizes rarely share a batch, and a graph makes one at a time as fast.
        self.batch_size = (16 if on_gpu else 4) if cfg.INPUT.LETTERBOX else 1

        model = build_model(cfg)
        load_weights(model, weights, fine_tune=False)
        model.to(self.device).requires_grad_(False)
        if cfg.SPEED.FAST:
            half = cfg.TEST.AMP and has_bf16(self.device)
            fold_for_inference(model, torch.bfloat16 if half else torch.float32)
        self.model = model.eval()
        self._limit = cfg.TEST.DETECTIONS_PER_IMAGE
        graphs = cfg.SPEED.CUDA_GRAPHS and self.model.fixed_shapes and has_kernels(self.device)
        graphs = graphs and nms_candidates(self._limit) <= MAX_KERNEL_BOXES
        self._run = Graphed(partial(_detect, self.model, cfg.TEST.AMP), self.device, graphs)
        self._tiler = Tiler(self.preprocess, self._detect_batch, 2**22 if on_gpu else 2**19)
        self._of_image: Callable[[Pixels, float], Instances] = self._tiler
        if cfg.TEST.AUG.ENABLED:
            self._of_image = Augmented(cfg, self._tiler, self._masks, self.model.nms_threshold())
        self._task, self._has_warned = task_of(cfg), False

    def __call__(self, inputs: Sequence[Batch | Pixels], threshold: float = 0) -> list[Instances]:
        """Detections for each image of :attr:`preprocess`, in its original pixels.

        A mask model's have ``mask_probs`` (D, M, M): probabilities over each box.
        """
        self._check_task()
        results = []
        for item in inputs:
            if isinstance(item, dict):
                results += [found[found.scores >= threshold] for found in self._detect_batch(item)]
            else:
                results.append(self._of_image(item, threshold).to(self.device))
        return results

    @torch.no_grad()
    def stock_outputs(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """What the network answers to what a Detectron2 mapper gives."""
        with autocast(self.device, self.cfg.TEST.AMP):
            return self.model(records)

    def _check_task(self) -> None:
        remedy = "Give the run's config.yaml and checkpoint to Detectron2's DefaultPredictor."
        if self._task == Task.PANOPTIC and not self._has_warned:
            self._has_warned = True
            logger.warning(f"These are the model's things, without its stuff. {remedy}")
        elif self._task not in (Task.OBJECTS, Task.PANOPTIC):
            raise UserError(
                f"d2kit predicts {Task.OBJECTS.value}, and this model is for {self._task.value}. "
                + remedy
            )

    @torch.no_grad()
    def _masks(self, batch: Batch, boxes: Tensor, classes: Tensor) -> Tensor:
        with autocast(self.device, self.cfg.TEST.AMP):
            return self.model.masks(batch, boxes, classes).float()

    def _detect_batch(self, batch: Batch) -> list[Instances]:
        results = _instances(self._run(batch), batch)
        for i, found in enumerate(results):
            limit = self._limit
            while (likely := int((found.scores >= _LIKELY).sum())) >= _FULL * limit:
                if not self.cfg.TEST.GROW_LIMITS or limit >= _HIGHEST_LIMIT:
                    self._warn_if_cut(likely, limit)
                    break
                limit = min(max(2 * limit, round(2 * likely / _FULL)), _HIGHEST_LIMIT)
                alone = {name: value[i : i + 1].to(self.device) for name, value in batch.items()}
                with self.model.limited_to(limit):
                    (found,) = _instances(self._run.function(alone), alone)
            results[i] = found
        return results

    def _warn_if_cut(self, likely: int, limit: int) -> None:
        if likely >= 0.8 * limit and not self._has_warned:
            self._has_warned = True
            remedy = "a smaller TEST.TILE" if self.cfg.TEST.GROW_LIMITS else "TEST.GROW_LIMITS True"
            logger.warning(
                f"An image may have more objects than the limit of {limit:,} detections lets "
                f"through. To find all, set {remedy}."
            )


def _instances(found: dict[str, Tensor], batch: Batch) -> list[Instances]:
    results = to_instances(found, batch["output_sizes"].tolist())
    for result in results:
        if result.has("pred_masks"):
            result.mask_probs = result.pred_masks[:, 0]
            result.remove("pred_masks")
    return results
