"""Which images make each step's batch: a function of the seed and the step alone."""

import math
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from .layouts import has_own_shapes, windows_in_a_pass


class BatchPlan:
    """Every epoch shows all of each image once, and repeats a few to fill its last batches."""

    def __init__(
        self, sizes: np.ndarray, batch_size: int, seed: int, group: bool, repeats: Any = 1
    ) -> None:
        """
        Args:
            sizes: (I, 2) height and width of the images.
            group: keep wide and tall images in separate batches, which need less padding.
            repeats: (I,) how many samples of each image an epoch has. A fraction is the chance of
                one more.
        """
        wide = sizes[:, 1] > sizes[:, 0]
        self.groups = [np.flatnonzero(wide), np.flatnonzero(~wide)]
        if not group or min(map(len, self.groups)) < batch_size:
            self.groups = [np.arange(len(sizes))]
        self.batch_size, self.seed = batch_size, seed
        self._repeats = np.broadcast_to(repeats, len(sizes))
        self._group_steps = [math.ceil(self._repeats[g].sum() / batch_size) for g in self.groups]
        self.steps_per_epoch = sum(self._group_steps)
        self._epoch, self._batches = -1, np.empty(0)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, sizes: np.ndarray, owners: Any = (), labels: Any = ()
    ) -> "BatchPlan":
        """
        Args:
            owners, labels: (O,) the image and the class of each object.
        """
        group = cfg.DATALOADER.ASPECT_RATIO_GROUPING and has_own_shapes(cfg.INPUT)
        repeats = windows_in_a_pass(cfg.INPUT, sizes)
        if cfg.DATALOADER.SAMPLER_TRAIN == "RepeatFactorTrainingSampler":
            repeats = repeats * repeat_factors(cfg.DATALOADER, len(sizes), owners, labels)
        return cls(sizes, cfg.SOLVER.IMS_PER_BATCH, cfg.SEED, group, repeats)

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, epoch])
            batches = [
                np.resize(rng.permutation(self._samples(group, rng)), (steps, self.batch_size))
                for group, steps in zip(self.groups, self._group_steps, strict=True)
            ]
            self._epoch, self._batches = epoch, rng.permutation(np.concatenate(batches))
        return self._batches[position]

    def _samples(self, group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An epoch's images. Fractions are rounded along their sum, so epochs keep their length."""
        if not (self._repeats % 1).any():
            return group.repeat(self._repeats[group].astype(int))
        group = rng.permutation(group)
        ends = (self._repeats[group].cumsum() + rng.random()).astype(int)
        return group.repeat(np.diff(ends, prepend=0))


def repeat_factors(settings: CfgNode, images: int, owners: Any, labels: Any) -> np.ndarray:
    """(I,) as in LVIS's paper: an image repeats as often as its rarest class needs.

    Args:
        settings: ``cfg.DATALOADER``.
    """
    owners, labels = np.unique(np.array([owners, labels], int), axis=1)
    wanted = settings.REPEAT_THRESHOLD / (np.bincount(labels)[labels] / images)
    factors = np.ones(images)
    np.maximum.at(factors, owners, np.sqrt(wanted) if settings.get("REPEAT_SQRT", True) else wanted)
    return factors
