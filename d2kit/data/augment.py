"""One training sample: views of images on a canvas, with their objects.

Detectron2's resize-and-flip, the letterbox and the mosaic differ only in where the views go.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from detectron2.config import CfgNode

from diagnet_d2.padded import MASK_SIZE

from ..ops import segmentations
from .image_store import ImageStore
from .records import Kind, Split
from .views import View, fitted_size


@dataclass
class Sample:
    image: np.ndarray  # (H, W, 3) uint8 RGB
    windows: np.ndarray  # (V, 4) XYXY, the parts of it that are not padding
    boxes: np.ndarray  # (G, 4) XYXY
    classes: np.ndarray  # (G,)
    masks: np.ndarray  # (G, M, M) uint8, all zero where there is none; M is 0 without MASK_ON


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
            views = self._letterbox(index, rng, mosaic and rng.random() < self.input.MOSAIC)
            canvas = self._blank.copy()
        else:
            views = [(index, self._shortest_edge(index, rng))]
            canvas = np.empty((*views[0][1].size, 3), np.uint8)
        flipped = self.input.RANDOM_FLIP != "none" and rng.random() < 0.5
        horizontal = self.input.RANDOM_FLIP == "horizontal"
        if flipped and len(views) == 1:  # The image turns over, and its padding stays.
            views = [(index, _opposite(views[0][1], canvas.shape[:2], horizontal))]
        placed = zip(*(self._place(image, view, canvas) for image, view in views), strict=True)
        sample = Sample(canvas, *map(np.concatenate, placed))
        if flipped:
            _flip(sample, horizontal)
        if any(self.input.HSV):
            sample.image = _jitter_hsv(sample.image, rng.uniform(-1, 1, 3) * self.input.HSV)
        return sample

    def _shortest_edge(self, index: int, rng: np.random.Generator) -> View:
        sizes = np.atleast_1d(self.input.MIN_SIZE_TRAIN)
        if self.input.MIN_SIZE_TRAIN_SAMPLING == "range":
            sizes = np.arange(sizes[0], sizes[-1] + 1)
        size = self.split.sizes[index]
        return View(size, fitted_size(size, rng.choice(sizes), self.input.MAX_SIZE_TRAIN))

    def _letterbox(
        self, index: int, rng: np.random.Generator, mosaic: bool
    ) -> list[tuple[int, View]]:
        side = self.input.LETTERBOX
        longest = side * (1 + rng.uniform(-1, 1) * self.input.SCALE)
        shift = side * self.input.SHIFT * rng.uniform(-1, 1, 2)
        others = rng.integers(len(self.split), size=3 if mosaic else 0)
        indices = rng.permutation([index, *others]).tolist()
        sizes = [fitted_size(self.split.sizes[i], longest, longest) for i in indices]
        if mosaic:  # Four images meet at a random point.
            point = (side / 2 + shift + rng.uniform(-0.5, 0.5, 2) * longest).astype(int)
            reaches = ([1, 1], [0, 1], [1, 0], [0, 0])  # whether each lies to its left, and above
            corners = [point - size[::-1] * r for size, r in zip(sizes, reaches, strict=True)]
        else:
            # The shifts reach the top left corner, where a test image lies.
            centred = (side - sizes[0][::-1]) / 2
            corners = [(np.minimum(centred, side * self.input.SHIFT) + shift).round().astype(int)]
        return [
            (i, View(self.split.sizes[i], size, np.tile(corner, 2)))
            for i, size, corner in zip(indices, sizes, corners, strict=True)
        ]

    def _place(self, index: int, view: View, canvas: np.ndarray) -> tuple[np.ndarray, ...]:
        """Draw a view. Return its window, and the boxes, classes and masks of what it shows."""
        split, window = self.split, view.window(canvas.shape[:2])
        if (window[2:] > window[:2]).all():
            view.draw(self.images[index], canvas)

        objects = split.objects(index)
        whole = view.to_canvas(split.boxes[objects])
        boxes = whole.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        extent, whole_extent = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
        # A cut object stays if a tenth of it, and two pixels each way, still show.
        keep = (extent > np.minimum(whole_extent / 2, 2).clip(1e-3)).all(1)
        keep &= extent.prod(1) > 0.1 * whole_extent.prod(1)

        for i in np.flatnonzero(split.kinds[objects] == Kind.IGNORE):
            x0, y0, x1, y1 = region = boxes[i].round().astype(int)
            if x1 > x0 and y1 > y0:
                mask = segmentations.parse(split.masks[objects[i]])
                covered = segmentations.rasterize(mask, view.to_image(region), y1 - y0, x1 - x0)
                canvas[y0:y1, x0:x1][covered > 0] = self.fill

        keep &= split.kinds[objects] <= Kind.DIFFICULT
        objects, boxes, side = objects[keep], boxes[keep], self.mask_size
        bitmaps = np.zeros((len(objects), side, side), np.uint8)
        for bitmap, j, box in zip(bitmaps, objects, view.to_image(boxes), strict=True):
            if side and (blob := split.masks[j]):
                bitmap[:] = segmentations.rasterize(segmentations.parse(blob), box, side, side)
        return window[None], boxes, split.labels[objects], bitmaps


def _opposite(view: View, canvas_size: tuple[int, ...], horizontal: bool) -> View:
    """The view at the place from which flipping the canvas brings it back."""
    spare = np.tile((canvas_size - view.size)[::-1], 2)
    moved = np.tile([horizontal, not horizontal], 2)
    return View(view.image_size, view.size, np.where(moved, spare - view.origin, view.origin))


def _flip(sample: Sample, horizontal: bool) -> None:
    axis, ends = (1, [0, 2]) if horizontal else (0, [1, 3])
    sample.image = cv2.flip(sample.image, axis)
    sample.masks = np.flip(sample.masks, 1 + axis)
    for boxes in (sample.boxes, sample.windows):
        boxes[:, ends] = sample.image.shape[axis] - boxes[:, ends[::-1]]


def _jitter_hsv(image: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Turn the hue by ``change[0]`` of a circle; scale saturation and value by 1 + the rest."""
    levels = np.arange(256)
    hue = (levels + round(180 * change[0])) % 180
    table = np.stack([hue, levels * (1 + change[1]), levels * (1 + change[2])], axis=1)
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
