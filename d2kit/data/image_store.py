"""Training images, kept decoded where there is room."""

import mmap
import os
import shutil
import tempfile

import numpy as np

from ..utils.errors import UserError
from ..utils.files import cache_dir
from .images import MAX_PIXELS, Pixels, open_image
from .levels import Levels
from .records import Split

_MAX_DISK_BYTES = 2**36


class ImageStore:
    """Reads a split's images. If all fit in ``budget`` bytes, each is decoded only once."""

    def __init__(self, split: Split, levels: Levels, budget: float, windows: bool = False) -> None:
        """
        Args:
            windows: whether samples are small parts of images. Decoding would then take most of
                the time, so images that do not fit in memory are kept on disk.
        """
        self.split, self.levels = split, levels
        pixels = split.sizes.prod(1)
        lengths = np.where(pixels <= MAX_PIXELS, 3 * pixels, 0)  # The others are read by windows.
        # Its first bytes say which images the memory holds. Forked workers share it.
        self.offsets = np.concatenate([[0], lengths.cumsum()]) + len(split)
        self.memory = _shared_memory(int(self.offsets[-1]), budget, windows and budget > 0)
        self._last: tuple[int, Pixels] | None = None

    def __getitem__(self, index: int) -> Pixels:
        start, end = self.offsets[index : index + 2]
        if self.memory is None or start == end:
            if self._last is None or self._last[0] != index:
                self._last = index, self._read(index)
            return self._last[1]
        pixels = self.memory[start:end].reshape(*self.split.sizes[index], 3)
        if not self.memory[index]:
            pixels[:] = self._read(index)[:, :]
            self.memory[index] = 1
        return pixels

    def _read(self, index: int) -> Pixels:
        image = open_image(file := self.split.files[index], self.levels)
        if image.shape[:2] != tuple(self.split.sizes[index]):
            raise UserError(f"{file}: the image has changed its size since the run began")
        return image


def _shared_memory(size: int, budget: float, may_use_disk: bool) -> np.ndarray | None:
    if size <= budget:
        return np.frombuffer(mmap.mmap(-1, size), np.uint8)
    if not may_use_disk:
        return None
    cache_dir().mkdir(parents=True, exist_ok=True)
    if size > min(shutil.disk_usage(cache_dir()).free / 4, _MAX_DISK_BYTES):
        return None
    with tempfile.TemporaryFile(dir=cache_dir()) as file:  # It has no name, and goes with the run.
        os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
