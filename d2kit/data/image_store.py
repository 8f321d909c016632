"""Training images, kept decoded where they fit in memory."""

import mmap

import numpy as np

from ..utils.errors import UserError
from .images import read_image
from .records import Split


class ImageStore:
    """Reads a split's images. If all fit in ``budget`` bytes, each is decoded only once."""

    def __init__(self, split: Split, budget: float) -> None:
        self.split = split
        self.offsets = np.concatenate([[0], (3 * split.sizes.prod(1)).cumsum()]) + len(split)
        # Anonymous memory, shared with forked workers. Its first bytes say which images it holds.
        fits = self.offsets[-1] <= budget
        self.memory = (
            np.frombuffer(mmap.mmap(-1, int(self.offsets[-1])), np.uint8) if fits else None
        )

    def __getitem__(self, index: int) -> np.ndarray:
        if self.memory is None:
            return self._read(index)
        pixels = self.memory[self.offsets[index] : self.offsets[index + 1]]
        if not self.memory[index]:
            pixels[:] = self._read(index).ravel()
            self.memory[index] = 1
        return pixels.reshape(*self.split.sizes[index], 3)

    def _read(self, index: int) -> np.ndarray:
        image = read_image(file := self.split.files[index])
        if image.shape[:2] != tuple(self.split.sizes[index]):
            raise UserError(f"{file}: the image has changed its size since the run began")
        return image
