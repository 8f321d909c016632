"""A frozen network's maps of each image, computed once and kept on disk.

A file is named by the image's content, the view and the network, so it is never stale. The cache
only saves time: an image that it has no room for gets the same maps, computed when they are needed.
"""

import hashlib
import logging
import math
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from detectron2.layers import ShapeSpec
from torch import Tensor
from tqdm import tqdm

from ..ops.batch import Batch
from ..utils.files import cache_dir, read_bytes, temporary_beside
from .images import read_image
from .records import Split
from .views import Preprocessor

Maps = dict[str, Tensor]  # by name, each (H / stride, W / stride, C)

_DTYPE = torch.bfloat16

logger = logging.getLogger(__name__)


class FeatureCache:
    def __init__(
        self,
        split: Split,
        preprocess: Preprocessor,
        shapes: dict[str, ShapeSpec],
        compute: Callable[[Batch], Maps],
        network_digest: str,
        budget: float,
    ) -> None:
        """
        Args:
            compute: the maps of a batch of one image.
            network_digest: of everything that ``compute`` depends on.
            budget: the bytes that all of d2kit's cached maps may take together.
        """
        self.split, self.preprocess, self.shapes, self.compute = split, preprocess, shapes, compute
        self.root = cache_dir() / "features"
        name = hashlib.sha256(repr([network_digest, preprocess, shapes]).encode()).hexdigest()
        self.folder = self.root / name[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._names: dict[int, str] = {}

        stored = self._stored_files()
        used = sum(stat.st_size for stat in stored.values())
        self.budget = min(budget, used + shutil.disk_usage(self.root).free / 2)
        self._sizes = np.array([self._bytes(index) for index in range(len(split))])
        # The images before this one have room.
        self.capacity = int(np.searchsorted(self._sizes.cumsum(), self.budget, "right"))

    def prepare(self, share: Sequence[int]) -> None:
        """Make room for this run's images, and compute those of ``share`` that are missing."""
        if self.capacity < len(self.split):
            logger.info(
                f"The feature cache has room for {self.capacity:,} of {len(self.split):,} images, "
                "and the others are slower. DATALOADER.FEATURE_CACHE_GB sets its size."
            )
        self._make_room()
        missing = [i for i in share if i < self.capacity and not self._file(i).is_file()]
        if missing:
            logger.info(f"Caching the features of {len(missing):,} images in {self.root}")
        for done, index in enumerate(tqdm(missing, "Caching", unit="image", disable=None), 1):
            self[index]
            if done % 200 == 0:
                logger.info(f"cached {done:,}/{len(missing):,}", extra={"progress": True})

    def __getitem__(self, index: int) -> Maps:
        has_room = index < self.capacity
        if has_room and (maps := self._read(index)):
            return maps
        (batch,) = self.preprocess([read_image(self.split.files[index])])
        maps = {name: x.to(_DTYPE).contiguous() for name, x in self.compute(batch).items()}
        if has_room:
            self._write(index, maps)
        return maps

    def _map_sizes(self, index: int) -> dict[str, tuple[int, int, int]]:
        view = self.preprocess.view(self.split.sizes[index])
        height, width = self.preprocess.canvas_size(view).tolist()
        return {
            n: (height // s.stride, width // s.stride, s.channels) for n, s in self.shapes.items()
        }

    def _bytes(self, index: int) -> int:
        return _DTYPE.itemsize * sum(map(math.prod, self._map_sizes(index).values()))

    def _file(self, index: int) -> Path:
        if index not in self._names:
            content = read_bytes(Path(self.split.files[index]), limit=sys.maxsize)
            self._names[index] = hashlib.sha256(content).hexdigest()[:32]
        return self.folder / self._names[index]

    def _read(self, index: int) -> Maps | None:
        """None if the file is missing, as when another run has needed its room, or cut short."""
        try:
            data = np.fromfile(self._file(index), np.uint8)
        except FileNotFoundError:
            return None
        if len(data) != self._sizes[index]:
            return None
        sizes = self._map_sizes(index)
        parts = torch.from_numpy(data).view(_DTYPE).split([math.prod(s) for s in sizes.values()])
        return {name: part.view(sizes[name]) for name, part in zip(sizes, parts, strict=True)}

    def _write(self, index: int, maps: Maps) -> None:
        data = torch.cat([maps[name].flatten() for name in self.shapes]).cpu().view(torch.uint8)
        try:
            with temporary_beside(self._file(index)) as partial:
                data.numpy().tofile(partial)
                partial.replace(self._file(index))
        except OSError as error:
            logger.warning(f"{self.folder}: the feature cache stops growing ({error}).")
            self.capacity = index

    def _stored_files(self) -> dict[Path, os.stat_result]:
        stats = {}
        for file in self.root.glob("*/*"):
            with suppress(FileNotFoundError):  # Other runs share the folder.
                stats[file] = file.stat()
        return stats

    def _make_room(self) -> None:
        """Delete other runs' files, those that have been unused for longest first."""
        own = {self._file(index) for index in range(self.capacity)}
        stored = self._stored_files()
        for file in own & stored.keys():
            with suppress(FileNotFoundError):
                os.utime(file)
        others = sorted(stored.keys() - own, key=lambda file: stored[file].st_mtime)
        total = self._sizes[: self.capacity].sum() + sum(stored[file].st_size for file in others)
        for file in others:
            if total <= self.budget:
                break
            file.unlink(missing_ok=True)
            total -= stored[file].st_size
