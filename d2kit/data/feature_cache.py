"""A frozen network's maps of each image, computed once and kept on disk.

A file is named by the image's content, the view and the network, so it is never stale. The cache
only saves time: an image that it has no room for gets the same maps, computed when they are needed.
An image that is larger than the network's input is computed in blocks, each in a file of its own.
"""

import hashlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from detectron2.layers import ShapeSpec
from torch import Tensor
from tqdm import tqdm

from ..ops.batch import Batch, stack_images
from ..ops.neighbours import area, intersection
from ..utils.errors import UserError
from ..utils.files import cache_dir, temporary_beside
from ..utils.sizes import SIZE_MULTIPLE, padded_size
from .image_store import ImageStore
from .views import Resizing, View

Maps = dict[str, Tensor]  # by name, each (H / stride, W / stride, C)

_DTYPE = torch.bfloat16
# The network sees this many pixels around a block.
_MARGIN = SIZE_MULTIPLE

logger = logging.getLogger(__name__)


class FeatureCache:
    def __init__(
        self,
        images: ImageStore,
        resizing: Resizing,
        side: int,
        shapes: dict[str, ShapeSpec],
        compute: Callable[[Batch], Maps],
        network_digest: str,
        budget: float,
    ) -> None:
        """
        Args:
            side: the longest that the network is shown.
            compute: the maps of a batch of one image.
            network_digest: of everything that ``compute`` depends on.
            budget: the bytes that all of d2kit's cached maps may take together.
        """
        self.images, self.split, self.resizing, self.side = images, images.split, resizing, side
        self.shapes, self.compute = shapes, compute
        self.root = cache_dir() / "features"
        name = hashlib.sha256(
            repr([network_digest, images.levels, resizing, side, shapes]).encode()
        ).hexdigest()
        self.folder = self.root / name[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        self._names: dict[int, str] = {}

        stored = self._stored_files()
        used = sum(stat.st_size for stat in stored.values())
        self.budget = min(budget, used + shutil.disk_usage(self.root).free / 2)
        self._sizes = np.array(
            [self._bytes(padded_size(resizing(size))) for size in self.split.sizes]
        )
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
        wanted = [(i, block) for i in share if i < self.capacity for block in self._blocks(i)]
        missing = [pair for pair in wanted if not self._file(*pair).is_file()]
        if missing:
            logger.info(f"Caching the features of {len(missing):,} views in {self.root}")
        for done, pair in enumerate(tqdm(missing, "Caching", unit="view", disable=None), 1):
            self._maps_of_block(*pair)
            if done % 200 == 0:
                logger.info(f"cached {done:,}/{len(missing):,}", extra={"progress": True})

    def maps(self, index: int, window: np.ndarray) -> Maps:
        """The maps over an XYXY ``window`` of the padded image, in multiples of SIZE_MULTIPLE."""
        blocks = self._blocks(index)
        parts = intersection(blocks, window)
        blocks, parts = blocks[area(parts) > 0], parts[area(parts) > 0]
        whole: Maps = {}
        for block, part in zip(blocks, parts, strict=True):
            for name, own in self._maps_of_block(index, block).items():
                stride = self.shapes[name].stride
                own = own[_cells(part, block, stride)]
                if len(blocks) == 1:
                    whole[name] = own
                    continue
                if name not in whole:
                    whole[name] = own.new_empty(self._map_sizes(_size_of(window))[name])
                whole[name][_cells(part, window, stride)] = own.to(whole[name])
        return whole

    def _blocks(self, index: int) -> np.ndarray:
        """(B, 4) XYXY parts that make up the padded image."""
        spans = []
        for length in padded_size(self.resizing(self.split.sizes[index])).tolist():
            step = length if length <= self.side else max(self.side - 2 * _MARGIN, _MARGIN)
            spans.append([(start, min(start + step, length)) for start in range(0, length, step)])
        return np.array([(x0, y0, x1, y1) for y0, y1 in spans[0] for x0, x1 in spans[1]])

    def _maps_of_block(self, index: int, block: np.ndarray) -> Maps:
        has_room = index < self.capacity
        if has_room and (maps := self._read(index, block)):
            return maps
        view = View(self.split.sizes[index], self.resizing(self.split.sizes[index]))
        seen = (block + [-_MARGIN, -_MARGIN, _MARGIN, _MARGIN]).clip(0, np.tile(view.size[::-1], 2))
        batch = stack_images([view.part(self.images[index], seen)], *padded_size(_size_of(seen)))
        maps = {
            name: x[_cells(block, seen, self.shapes[name].stride)].to(_DTYPE).contiguous()
            for name, x in self.compute(batch).items()
        }
        if has_room:
            self._write(index, block, maps)
        return maps

    def _map_sizes(self, size: np.ndarray) -> dict[str, tuple[int, int, int]]:
        height, width = size.tolist()
        return {
            n: (height // s.stride, width // s.stride, s.channels) for n, s in self.shapes.items()
        }

    def _bytes(self, size: np.ndarray) -> int:
        return _DTYPE.itemsize * sum(map(math.prod, self._map_sizes(size).values()))

    def _file(self, index: int, block: np.ndarray) -> Path:
        if index not in self._names:
            try:
                with open(path := self.split.files[index], "rb") as file:
                    self._names[index] = hashlib.file_digest(file, "sha256").hexdigest()[:32]
            except OSError as error:
                raise UserError(f"{path}: cannot be read ({error.strerror})") from None
        return self.folder / f"{self._names[index]}-{block[0]}-{block[1]}"

    def _read(self, index: int, block: np.ndarray) -> Maps | None:
        """None if the file is missing, as when another run has needed its room, or cut short."""
        try:
            data = np.fromfile(self._file(index, block), np.uint8)
        except FileNotFoundError:
            return None
        if len(data) != self._bytes(_size_of(block)):
            return None
        sizes = self._map_sizes(_size_of(block))
        parts = torch.from_numpy(data).view(_DTYPE).split([math.prod(s) for s in sizes.values()])
        return {name: part.view(sizes[name]) for name, part in zip(sizes, parts, strict=True)}

    def _write(self, index: int, block: np.ndarray, maps: Maps) -> None:
        data = torch.cat([maps[name].flatten() for name in self.shapes]).cpu().view(torch.uint8)
        try:
            with temporary_beside(file := self._file(index, block)) as partial:
                data.numpy().tofile(partial)
                partial.replace(file)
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
        own = {self._file(i, block) for i in range(self.capacity) for block in self._blocks(i)}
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


def _size_of(box: np.ndarray) -> np.ndarray:
    return (box[2:] - box[:2])[::-1]


def _cells(part: np.ndarray, within: np.ndarray, stride: int) -> tuple[slice, slice]:
    """The rows and columns of an XYXY ``part`` in a map of the box ``within``."""
    x0, y0, x1, y1 = ((part - np.tile(within[:2], 2)) // stride).tolist()
    return slice(y0, y1), slice(x0, x1)
