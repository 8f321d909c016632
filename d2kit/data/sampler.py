"""Which images make each step's batch: a function of the seed and the step alone."""

import numpy as np


class BatchPlan:
    """Every epoch shows each image once, and repeats a few to fill its last batches."""

    def __init__(self, sizes: np.ndarray, batch_size: int, seed: int, group: bool) -> None:
        """
        Args:
            sizes: (I, 2) height and width of the images.
            group: keep wide and tall images in separate batches, which need less padding.
        """
        wide = sizes[:, 1] > sizes[:, 0]
        self.groups = [np.flatnonzero(wide), np.flatnonzero(~wide)]
        if not group or min(map(len, self.groups)) < batch_size:
            self.groups = [np.arange(len(sizes))]
        self.batch_size, self.seed = batch_size, seed
        self._group_steps = [-(-len(g) // batch_size) for g in self.groups]
        self.steps_per_epoch = sum(self._group_steps)
        self._epoch, self._batches = -1, np.empty(0)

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
