"""The hooks that a config asks for: the user's own, precise batch norms, and pictures."""

import inspect
import io
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import convert_image_to_rgb
from detectron2.engine import HookBase
from detectron2.structures import Instances
from detectron2.utils import comm

from ..config.extensions import HOOK_REGISTRY, registered
from ..data.mappers import Record
from ..ops.batch import Batch
from ..report import drawing
from ..utils.errors import SharedError
from .schedule import is_due

_DETECTIONS_SHOWN = 20


def users_hooks(cfg: CfgNode) -> dict[str, HookBase]:
    hooks = {}
    for name in cfg.SOLVER.HOOKS:
        build = registered(HOOK_REGISTRY, "SOLVER.HOOKS", name)
        hooks[name] = build(cfg) if inspect.signature(build).parameters else build()
    return hooks


def states_of(hooks: dict[str, HookBase]) -> dict[str, Any]:
    """For a checkpoint, which could not be read again if they held other than plain values."""
    states = {name: state for name, hook in hooks.items() if (state := hook.state_dict())}
    torch.save(states, saved := io.BytesIO())
    saved.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(saved):
        raise SharedError(
            f"A hook's state_dict holds {foreign[0]}. Return only tensors and plain values."
        )
    return states


class CurrentLosses(HookBase):
    """Puts each step's losses into storage at once, where a user's hook looks for them."""

    def after_step(self) -> None:
        self.trainer.flush()


class PreciseNorms(HookBase):
    """Before each scoring, and at the end."""

    def after_step(self) -> None:
        trainer, done = self.trainer, self.trainer.iter + 1
        if done == trainer.max_iter or is_due(done, trainer.cfg.TEST.EVAL_PERIOD):
            trainer.measure_norms()


class Pictures(HookBase):
    """VIS_PERIOD: a step's first sample with its labels, and on the fast path its detections."""

    def before_step(self) -> None:
        trainer = self.trainer
        if is_due(trainer.iter, trainer.cfg.VIS_PERIOD) and comm.is_main_process():
            batch = trainer.next_batches[0]
            picture = self._of_record(batch[0]) if isinstance(batch, list) else self._of(batch)
            trainer.storage.put_image("Training sample", picture.transpose(2, 0, 1))

    def _of(self, batch: Batch) -> np.ndarray:
        trainer, image = self.trainer, batch["images"][0].numpy()
        used = batch["gt_classes"][0] >= 0
        truth = self._draw(image, batch["gt_boxes"][0][used], batch["gt_classes"][0][used])
        first = {name: batch[name][:1].to(trainer.device) for name in ("images", "image_sizes")}
        with torch.no_grad():
            found = {name: x[0].cpu() for name, x in trainer.model.eval().detect(first).items()}
        trainer.model.train()
        best = found["scores"].argsort(descending=True)[:_DETECTIONS_SHOWN]
        best = best[found["scores"][best] >= 0]
        return np.hstack([truth, self._draw(image, found["boxes"][best], found["classes"][best])])

    def _of_record(self, record: Record) -> np.ndarray:
        from detectron2.utils.visualizer import Visualizer  # It takes a second.

        image = convert_image_to_rgb(
            record["image"].permute(1, 2, 0), self.trainer.cfg.INPUT.FORMAT
        )
        if "sem_seg" in record:
            image = drawing.overlay(image.astype(np.uint8), record["sem_seg"].numpy() * 0.618 % 1)
        fields = record.get("instances", Instances((0, 0))).get_fields()
        names = [self.trainer.cfg.DATASETS.CLASSES[i] for i in fields.get("gt_classes", [])]
        boxes = fields.get("gt_boxes") if names else None
        return Visualizer(image).overlay_instances(boxes=boxes, labels=names or None).get_image()

    def _draw(self, image: np.ndarray, boxes: Any, classes: Any) -> np.ndarray:
        names = [self.trainer.cfg.DATASETS.CLASSES[label] for label in classes]
        colours = list(map(drawing.class_colour, classes.tolist()))
        return drawing.draw(image, boxes.numpy(), names, colours)
