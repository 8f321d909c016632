"""Detections for every labelled image, each from a model that was not trained on it."""

import gc
import logging
import math

import numpy as np
from detectron2.engine import HookBase
from tqdm import tqdm

from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import read_weights
from ..config import Plan, with_values
from ..data.records import Split
from ..data.sampler import BatchPlan
from ..inference.detector import Detector
from ..inference.inputs import Source
from ..inference.predictor import Predictor
from ..inference.streaming import Stream
from ..report.audit import Detections
from ..utils.errors import UserError
from .datasets import Datasets
from .hooks import detector_of
from .job import Job
from .schedule import Schedule
from .trainer import Trainer

_FOLDS = 3
# Each fold's model trains for this share of the run's steps.
_LENGTH = 0.4
_LOWEST_SCORE = 0.002

logger = logging.getLogger(__name__)


def unseen_detections(
    predictor: Predictor, splits: dict[str, Split]
) -> dict[str, list[Detections]]:
    """The run has memorised its training labels, so new models predict those images, by folds."""
    return {
        name: (_by_folds if name == "train" else _detect)(predictor.detector, split)
        for name, split in splits.items()
    }


def _detect(detector: Detector, split: Split) -> list[Detections]:
    def refuse(message: str) -> None:
        raise UserError(message)

    sources = [Source(file, 0, "", False) for file in split.files]
    frames = Stream(detector, _LOWEST_SCORE, None, refuse).of_images(sources, keep_images=False)
    bar = tqdm(frames, "Predicting", len(split), leave=False, unit="image", disable=None)
    found = (frame.found.to("cpu") for frame in bar)
    return [
        Detections(f.pred_boxes.tensor.double().numpy(), f.scores.numpy(), f.pred_classes.numpy())
        for f in found
    ]


def _by_folds(detector: Detector, train: Split) -> list[Detections]:
    if (train.counts > 0).sum() < _FOLDS:
        raise UserError(f"An audit needs at least {_FOLDS} training images with objects")
    # Images with objects are dealt out first, so that every fold has some.
    shuffled = np.random.default_rng(0).permutation(len(train))
    order = shuffled[np.argsort(train.counts[shuffled] == 0, kind="stable")]
    plan = _fold_plan(detector, train)
    found: dict[int, Detections] = {}
    for fold in range(_FOLDS):
        own = np.sort(order[fold::_FOLDS])
        logger.info(f"Training fold {fold + 1} of {_FOLDS}, {plan.cfg.SOLVER.MAX_ITER:,} steps.")
        trained = _train(plan, train.subset(np.setdiff1d(order, own)))
        gc.collect()  # The trainer is in a cycle with its steps, and holds the decoded images.
        found |= dict(zip(own.tolist(), _detect(trained, train.subset(own)), strict=True))
    return [found[index] for index in range(len(train))]


def _fold_plan(detector: Detector, train: Split) -> Plan:
    """The run's own, but shorter, and on cached features alone where it has them."""
    cfg = detector.cfg
    steps = Schedule(cfg, BatchPlan.from_config(cfg, train.sizes).steps_per_epoch).max_iter
    shorter = math.ceil(_LENGTH * steps)
    drops = [round(step * shorter / cfg.SOLVER.MAX_ITER) for step in cfg.SOLVER.STEPS]
    values = {"SOLVER.EPOCHS": 0.0, "SOLVER.MAX_ITER": shorter, "SOLVER.STEPS": drops}
    return Plan(with_values(cfg, values | {"SOLVER.TUNE.BLOCKS": 0}))


def _train(plan: Plan, split: Split) -> Detector:
    settings = plan.cfg.MODEL
    weights = read_weights(settings.WEIGHTS, settings.WEIGHTS_CONFIG) if settings.WEIGHTS else None
    data = Datasets(split, {}, split.classes, [], None, [])
    job = Job(plan, data, weights, RunFolder(plan.cfg.OUTPUT_DIR))  # No hook writes to it.
    trainer = Trainer(job)
    trainer.run([_Bar()])
    return detector_of(job, trainer.checkpoint(resumable=False))


class _Bar(HookBase):
    def before_train(self) -> None:
        self.bar = tqdm(total=self.trainer.max_iter, leave=False, unit="step", disable=None)

    def after_step(self) -> None:
        if self.trainer.data_fault:
            raise UserError(self.trainer.data_fault)
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()
