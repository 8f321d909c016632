"""The one path from images to detections, for scoring and prediction alike."""

import logging
from collections.abc import Callable, Sequence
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
from ..modeling.speed.folding import cast_weights, fold_for_inference
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast, has_bf16
from ..ops.batch import Batch
from ..ops.boxes import MAX_KERNEL_BOXES
from ..ops.dispatch import has_kernels
from ..utils.errors import UserError
from .augmenting import Augmented
from .runtimes import Dense, Tensors, under_openvino, uses_openvino
from .tiling import Tiler

# A detection with this score is likely an object.
_LIKELY = 0.2
# An object takes several of the candidates that a limit allows for. So where likely objects fill
# this share of the limit, others may have been dropped.
_FULL = 1 / 3
_HIGHEST_LIMIT = 2**15

logger = logging.getLogger(__name__)


class Detector:
    """A trained model, made ready for inference."""

    def __init__(self, cfg: CfgNode, weights: Weights) -> None:
        self.cfg, self.device = cfg, torch.device(cfg.MODEL.DEVICE)
        self.levels, self.preprocess = Levels.from_config(cfg), Preprocessor.from_config(cfg)
        on_gpu = self.device.type == "cuda"
        model = build_model(cfg)
        load_weights(model, weights, fine_tune=False)
        self.model = model.to(self.device).requires_grad_(False).eval()
        self._dense = self._fastest_dense()
        # Neighbours of one padded size share a batch.
        if cfg.INPUT.LETTERBOX:
            self.batch_size = 16 if on_gpu else 4
        else:
            self.batch_size = 4 if on_gpu and model.traceable else 1

        self._limit = cfg.TEST.DETECTIONS_PER_IMAGE
        graphs = cfg.SPEED.CUDA_GRAPHS and model.fixed_shapes and has_kernels(self.device)
        graphs = graphs and nms_candidates(self._limit) <= MAX_KERNEL_BOXES
        self._graphed = Graphed(self._both_parts, self.device, graphs)
        self._tiler = Tiler(self.preprocess, self._detect_batch, 2**22 if on_gpu else 2**19)
        self._of_image: Callable[[Pixels, float], Instances] = self._tiler
        if cfg.TEST.AUG.ENABLED:
            self._of_image = Augmented(cfg, self._tiler, self._masks, self.model.nms_threshold())
        self._task = task_of(cfg)
        self._said: set[str] = set()

    def _fastest_dense(self) -> Dense:
        cfg, model, dense = self.cfg, self.model, self.model.dense
        if cfg.SPEED.FAST:
            fold_for_inference(model)
        half = cfg.TEST.AMP and has_bf16(self.device)
        if uses_openvino(cfg, model, self.preprocess.square):
            only_side = 0 if model.traces_at_any_size() else self.preprocess.square
            dense = under_openvino(dense, model, cfg, half, only_side)
        if cfg.SPEED.FAST and half:
            cast_weights(model, torch.bfloat16)
        return dense

    def __call__(self, inputs: Sequence[Batch | Pixels], threshold: float = 0) -> list[Instances]:
        """Detections for each image of :attr:`preprocess`, in its original pixels.

        A mask model's have ``mask_probs`` (D, M, M): probabilities over each box.
        """
        self._check_task()
        results = []
        for item in inputs:
            if isinstance(item, dict):
                each = self._detect_batch(item, threshold)
                results += [found[found.scores >= threshold] for found in each]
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
        if self._task == Task.PANOPTIC:
            self._warn_once(f"These are the model's things, without its stuff. {remedy}")
        elif self._task != Task.OBJECTS:
            raise UserError(
                f"d2kit predicts {Task.OBJECTS.value}, and this model is for {self._task.value}. "
                + remedy
            )

    @torch.no_grad()
    def _masks(self, batch: Batch, boxes: Tensor, classes: Tensor) -> Tensor:
        with autocast(self.device, self.cfg.TEST.AMP):
            return self.model.masks(batch, boxes, classes).float()

    @torch.no_grad()
    def _first_part(self, batch: Batch) -> Tensors:
        with autocast(self.device, self.cfg.TEST.AMP):
            return self._dense(batch)

    @torch.no_grad()
    def _second_part(self, dense: Tensors, batch: Batch, lowest: float = 0) -> Tensors:
        with autocast(self.device, self.cfg.TEST.AMP):
            return to_output_size(self.model.finish(dense, batch, lowest), batch)

    def _both_parts(self, batch: Batch) -> Tensors:
        return self._second_part(self._first_part(batch), batch)

    def _detect_batch(self, batch: Batch, lowest: float = 0) -> list[Instances]:
        """Only those that score from ``lowest`` up are sure to be there, and whole."""
        if self.device.type == "cpu":
            dense = self._first_part(batch)
            results = as_instances(self._second_part(dense, batch, lowest), batch)
        else:
            dense, results = None, as_instances(self._graphed(batch), batch)
        for i, found in enumerate(results):
            limit = self._limit
            while (likely := int((found.scores >= _LIKELY).sum())) >= _FULL * limit:
                if not self.cfg.TEST.GROW_LIMITS or limit >= _HIGHEST_LIMIT:
                    self._warn_if_cut(likely, limit)
                    break
                limit = min(max(2 * limit, round(2 * likely / _FULL)), _HIGHEST_LIMIT)
                alone = self._of_one_image(batch, i)
                own = self._first_part(alone) if dense is None else self._of_one_image(dense, i)
                with self.model.limited_to(limit):
                    (found,) = as_instances(self._second_part(own, alone, lowest), alone)
            results[i] = found
        return results

    def _of_one_image(self, tensors: Tensors, index: int) -> Tensors:
        return {name: x[index : index + 1].to(self.device) for name, x in tensors.items()}

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning(message)

    def _warn_if_cut(self, likely: int, limit: int) -> None:
        if likely >= 0.8 * limit:
            remedy = "a smaller TEST.TILE" if self.cfg.TEST.GROW_LIMITS else "TEST.GROW_LIMITS True"
            self._warn_once(
                f"An image may have more objects than the limit of {limit:,} detections lets "
                f"through. To find all, set {remedy}."
            )


def as_instances(found: dict[str, Tensor], batch: Batch) -> list[Instances]:
    results = to_instances(found, batch["output_sizes"].tolist())
    for result in results:
        if result.has("pred_masks"):
            result.mask_probs = result.pred_masks[:, 0]
            result.remove("pred_masks")
    return results
