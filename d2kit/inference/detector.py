"""The one path from images to detections, for scoring and prediction alike."""

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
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
from ..modeling.speed.blank import BlankWeights
from ..modeling.speed.folding import cast_weights, fold_for_inference
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast, has_bf16
from ..ops.batch import Batch
from ..ops.boxes import MAX_KERNEL_BOXES
from ..ops.dispatch import has_kernels
from ..utils.errors import UserError
from ..utils.threads import ahead
from .augmenting import Augmented
from .runtimes import Compiled, Dense, Tensors, under_openvino, uses_openvino
from .tiling import KeptScale, Tiler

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
        with BlankWeights():
            model = build_model(cfg)
        load_weights(model, weights, fine_tune=False)
        self.model = model.to(self.device).requires_grad_(False).eval()
        self._dense = self._fastest_dense()
        # Neighbours of one padded size share a batch.
        if isinstance(self._dense, Compiled):
            self.batch_size = 1
        elif cfg.INPUT.LETTERBOX:
            self.batch_size = 16 if on_gpu else 4
        else:
            self.batch_size = 4 if on_gpu and model.traceable else 1

        self._limit = cfg.TEST.DETECTIONS_PER_IMAGE
        graphs = cfg.SPEED.CUDA_GRAPHS and model.fixed_shapes and has_kernels(self.device)
        graphs = graphs and nms_candidates(self._limit) <= MAX_KERNEL_BOXES
        self._graphed = Graphed(self._both_parts, self.device, graphs)
        self._tiler = Tiler(self.preprocess, self._detect_batch, 2**22 if on_gpu else 2**19)
        self._of_image: Callable[[Pixels, float, KeptScale | None], Instances] = self._tiler
        if cfg.TEST.AUG.ENABLED:
            self._of_image = Augmented(cfg, self._tiler, self._masks, self.model.nms_threshold())
        self._task = task_of(cfg)
        self._lock = threading.Lock()
        self._said: set[str] = set()

    def _fastest_dense(self) -> Dense:
        cfg, model = self.cfg, self.model
        dense: Dense = model.dense
        if cfg.SPEED.FAST:
            fold_for_inference(model)
        half = cfg.TEST.AMP and has_bf16(self.device)
        if uses_openvino(cfg, model, self.preprocess.square):
            only_side = 0 if model.traces_at_any_size() else self.preprocess.square
            dense = under_openvino(dense, model, cfg, half, only_side)
        if cfg.SPEED.FAST and half:
            cast_weights(model, torch.bfloat16)
        return dense

    def __call__(
        self, inputs: Sequence[Batch | Pixels], threshold: float = 0, kept: KeptScale | None = None
    ) -> list[Instances]:
        """Detections for each image of :attr:`preprocess`, in its original pixels.

        A mask model's have ``mask_probs`` (D, M, M): probabilities over each box.

        Args:
            kept: the same for all frames of a video, so that few of them search for their scale.
        """
        self._check_task()
        results = []
        for item in inputs:
            if isinstance(item, dict):
                results += self._detect_batch(item, threshold)
            else:
                results.append(self._of_image(item, threshold, kept).to(self.device))
        return results

    def of_each[T](
        self,
        jobs: Iterable[tuple[T, Sequence[Batch | Pixels]]],
        threshold: float = 0,
        kept: KeptScale | None = None,
    ) -> Generator[tuple[T, list[Instances]], None, None]:
        """Each job's own value, and what a call gives for its inputs. Close it if it is left early.

        Where there are threads to spare, the next jobs are made and begun in the meantime.
        Until it ends, PyTorch may then have fewer threads.
        """
        if torch.get_num_threads() == 1:
            yield from ((own, self(inputs, threshold, kept)) for own, inputs in jobs)
            return
        count, threads = 1, torch.get_num_threads()
        if isinstance(dense := self._dense, Compiled):
            jobs = ((own, [_begun(item, dense) for item in inputs]) for own, inputs in jobs)
            count, threads = dense.streams + 1, dense.spare_threads
        with pytorch_threads(threads), closing(ahead(jobs, count)) as coming:
            yield from ((own, self(inputs, threshold, kept)) for own, inputs in coming)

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

    def _detect_batch(self, batch: Batch, threshold: float = 0) -> list[Instances]:
        dense = None
        if self.device.type == "cpu":
            dense = batch.dense() if isinstance(batch, _Begun) else self._first_part(batch)
        with self._lock:  # A crowded image changes the model's limits for a moment.
            if dense is None:
                found = self._graphed(batch)
            else:
                found = self._second_part(dense, batch, threshold)
            results = as_instances(found, batch)
            for index, first in enumerate(results):
                results[index] = self._uncrowded(first, batch, dense, index, threshold)
        return [own[own.scores >= threshold] if threshold else own for own in results]

    def _uncrowded(
        self, found: Instances, batch: Batch, dense: Tensors | None, index: int, lowest: float
    ) -> Instances:
        """Detect again in one image of a batch, until the limits leave room for its objects."""
        limit = self._limit
        while (likely := int((found.scores >= _LIKELY).sum())) >= _FULL * limit:
            if not self.cfg.TEST.GROW_LIMITS or limit >= _HIGHEST_LIMIT:
                self._warn_if_cut(likely, limit)
                break
            limit = min(max(2 * limit, round(2 * likely / _FULL)), _HIGHEST_LIMIT)
            alone = self._of_one_image(batch, index)
            own = self._first_part(alone) if dense is None else self._of_one_image(dense, index)
            with self.model.limited_to(limit):
                (found,) = as_instances(self._second_part(own, alone, lowest), alone)
        return found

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


@contextmanager
def pytorch_threads(count: int) -> Iterator[None]:
    """Threads that PyTorch has no core for spin, and slow whatever else runs."""
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


class _Begun(dict):
    """A batch whose dense part is being computed. ``dense`` waits for it."""

    dense: Callable[[], Tensors]


def _begun(item: Batch | Pixels, dense: Compiled) -> Batch | Pixels:
    if not isinstance(item, dict) or not dense.takes(item):
        return item
    batch = _Begun(item)
    batch.dense = dense.begin(item)
    return batch


def as_instances(found: dict[str, Tensor], batch: Batch) -> list[Instances]:
    results = to_instances(found, batch["output_sizes"].tolist())
    for result in results:
        if result.has("pred_masks"):
            result.mask_probs = result.pred_masks[:, 0]
            result.remove("pred_masks")
    return results
