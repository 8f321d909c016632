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
            repeats: (I,) how many samples of each image an epoch has.
        """
        wide = sizes[:, 1] > sizes[:, 0]
        self.groups = [np.flatnonzero(wide), np.flatnonzero(~wide)]
        if not group or min(map(len, self.groups)) < batch_size:
            self.groups = [np.arange(len(sizes)).repeat(repeats)]
        self.batch_size, self.seed = batch_size, seed
        self._group_steps = [math.ceil(len(g) / batch_size) for g in self.groups]
        self.steps_per_epoch = sum(self._group_steps)
        self._epoch, self._batches = -1, np.empty(0)

    @classmethod
    def from_config(cls, cfg: CfgNode, sizes: np.ndarray) -> "BatchPlan":
        group = cfg.DATALOADER.ASPECT_RATIO_GROUPING and has_own_shapes(cfg.INPUT)
        return cls(
            sizes, cfg.SOLVER.IMS_PER_BATCH, cfg.SEED, group, windows_in_a_pass(cfg.INPUT, sizes)
        )

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, epoch])
            batches = [
                np.resize(rng.permutation(group), (steps, self.batch_size))
                for group, steps in zip(self.groups, self._group_steps, strict=True)
            ]
            self._epoch, self._batches = epoch, rng.permutation(np.concatenate(batches))
        return self._batches[position]
