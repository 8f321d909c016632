"""One training sample: images placed on a canvas, with their objects.

Detectron2's resize-and-flip, the letterbox and the mosaic differ only in where images go.
"""

import mmap
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from detectron2.config import CfgNode

from ..ops import segmentations
from ..utils.errors import UserError
from .images import read_image
from .records import Kind, Split
from .views import fitted_size, resize

# Each object's mask is rasterised over its own box at this many pixels a side.
MASK_SIZE = 112


@dataclass
class Sample:
    image: np.ndarray  # (H, W, 3) uint8 RGB
    boxes: np.ndarray  # (G, 4) XYXY
    classes: np.ndarray  # (G,)
    masks: np.ndarray  # (G, M, M) uint8, all zero where there is none; M is 0 without MASK_ON


class _Tile(NamedTuple):
    image: int
    size: tuple[int, int]  # height and width once resized
    x: int
    y: int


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


class Augmenter:
    def __init__(self, cfg: CfgNode, split: Split) -> None:
        self.input, self.split = cfg.INPUT, split
        self.images = ImageStore(split, cfg.DATALOADER.CACHE_GB * 2**30)
        self.mask_size = MASK_SIZE if cfg.MODEL.MASK_ON else 0
        mean = np.round(cfg.MODEL.PIXEL_MEAN).clip(0, 255).astype(np.uint8)
        self.fill = mean[::-1] if cfg.INPUT.FORMAT == "BGR" else mean
        side = cfg.INPUT.LETTERBOX
        self._blank = np.tile(self.fill, (side, side, 1))

    def __call__(self, index: int, rng: np.random.Generator, mosaic: bool) -> Sample:
        if self.input.LETTERBOX:
            tiles = self._square_layout(index, rng, mosaic and rng.random() < self.input.MOSAIC)
            canvas = self._blank.copy()
        else:
            tiles = [_Tile(index, self._shortest_edge(index, rng), 0, 0)]
            canvas = np.empty((*tiles[0].size, 3), np.uint8)
        placed = zip(*(self._place(tile, canvas) for tile in tiles), strict=True)
        sample = Sample(canvas, *map(np.concatenate, placed))
        if self.input.RANDOM_FLIP != "none" and rng.random() < 0.5:
            _flip(sample, horizontal=self.input.RANDOM_FLIP == "horizontal")
        if any(self.input.HSV):
            sample.image = _jitter_hsv(sample.image, rng.uniform(-1, 1, 3) * self.input.HSV)
        return sample

    def _shortest_edge(self, index: int, rng: np.random.Generator) -> tuple[int, int]:
        sizes = np.atleast_1d(self.input.MIN_SIZE_TRAIN)
        if self.input.MIN_SIZE_TRAIN_SAMPLING == "range":
            sizes = np.arange(sizes[0], sizes[-1] + 1)
        height, width = self.split.sizes[index]
        return fitted_size(height, width, rng.choice(sizes), self.input.MAX_SIZE_TRAIN)

    def _square_layout(self, index: int, rng: np.random.Generator, mosaic: bool) -> list[_Tile]:
        side = self.input.LETTERBOX
        zoom = 1 + rng.uniform(-1, 1) * self.input.SCALE
        centre = side * (0.5 + rng.uniform(-1, 1, 2) * self.input.SHIFT)
        indices = rng.permutation([index, *rng.integers(len(self.split), size=3 * mosaic)])
        sizes = [fitted_size(h, w, side * zoom, side * zoom) for h, w in self.split.sizes[indices]]
        if not mosaic:
            height, width = sizes[0]
            return [
                _Tile(index, sizes[0], round(centre[0] - width / 2), round(centre[1] - height / 2))
            ]
        # Four images meet at a random point.
        x, y = (centre + rng.uniform(-0.5, 0.5, 2) * side * zoom).astype(int)
        return [
            _Tile(i, (h, w), x if corner % 2 else x - w, y if corner // 2 else y - h)
            for corner, (i, (h, w)) in enumerate(zip(indices, sizes, strict=True))
        ]

    def _place(self, tile: _Tile, canvas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw a tile, and return the boxes, classes and masks of what shows of its objects."""
        split, (height, width) = self.split, tile.size
        limit = np.tile(canvas.shape[1::-1], 2)
        origin = np.tile([tile.x, tile.y], 2)
        x0, y0, x1, y1 = region = (origin + [0, 0, width, height]).clip(0, limit)
        if x1 > x0 and y1 > y0:
            pixels = resize(self.images[tile.image], tile.size)
            canvas[y0:y1, x0:x1] = pixels[y0 - tile.y : y1 - tile.y, x0 - tile.x : x1 - tile.x]

        objects = split.objects(tile.image)
        scale = np.tile(np.divide(tile.size, split.sizes[tile.image])[::-1], 2)
        whole = split.boxes[objects] * scale + origin
        boxes = whole.clip(np.tile(region[:2], 2), np.tile(region[2:], 2))
        extent, whole_extent = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
        # A cut object stays if a tenth of it, and two pixels each way, still show.
        keep = (extent > np.minimum(whole_extent / 2, 2).clip(1e-3)).all(1)
        keep &= extent.prod(1) > 0.1 * whole_extent.prod(1)

        for i in np.flatnonzero(split.kinds[objects] == Kind.IGNORE):
            x0, y0, x1, y1 = window = boxes[i].round().astype(int)
            if x1 > x0 and y1 > y0:
                mask = segmentations.parse(split.masks[objects[i]])
                covered = segmentations.rasterize(mask, (window - origin) / scale, y1 - y0, x1 - x0)
                canvas[y0:y1, x0:x1][covered > 0] = self.fill

        keep &= split.kinds[objects] <= Kind.DIFFICULT
        objects, boxes, side = objects[keep], boxes[keep], self.mask_size
        bitmaps = np.zeros((len(objects), side, side), np.uint8)
        for bitmap, j, box in zip(bitmaps, objects, (boxes - origin) / scale, strict=True):
            if side and (blob := split.masks[j]):
                bitmap[:] = segmentations.rasterize(segmentations.parse(blob), box, side, side)
        return boxes, split.labels[objects], bitmaps


def _flip(sample: Sample, horizontal: bool) -> None:
    sample.image = cv2.flip(sample.image, int(horizontal))
    sample.masks = np.flip(sample.masks, 2 if horizontal else 1)
    ends = [0, 2] if horizontal else [1, 3]
    sample.boxes[:, ends] = sample.image.shape[int(horizontal)] - sample.boxes[:, ends[::-1]]


def _jitter_hsv(image: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Turn the hue by ``change[0]`` of a circle; scale saturation and value by 1 + the rest."""
    levels = np.arange(256)
    hue = (levels + round(180 * change[0])) % 180
    table = np.stack([hue, levels * (1 + change[1]), levels * (1 + change[2])], axis=1)
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
