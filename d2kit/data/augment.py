"""One training sample: views of images on a canvas, with their objects."""

from dataclasses import dataclass

import cv2
import numpy as np
from detectron2.config import CfgNode

from diagnet_d2.padded import MASK_SIZE

from ..ops import segmentations
from .image_store import ImageStore
from .layouts import draw_layout, has_own_shapes, takes_windows
from .levels import Levels
from .records import Kind, Split
from .views import View

_FLIPPED_AXES = {"none": [], "horizontal": [1], "vertical": [0], "both": [1, 0]}


@dataclass
class Sample:
    image: np.ndarray  # (H, W, 3) uint8 RGB
    sources: np.ndarray  # (V,) the image of each view
    placements: np.ndarray  # (V, 4) where each image's top left and bottom right corners are
    bounds: np.ndarray  # (V, 4) XYXY, the part of the sample that is each view's
    windows: np.ndarray  # (V, 4) XYXY, the parts of those that are not padding
    boxes: np.ndarray  # (G, 4) XYXY
    classes: np.ndarray  # (G,)
    masks: np.ndarray  # (G, M, M) uint8, all zero where there is none; M is 0 without MASK_ON
    keypoints: np.ndarray  # (G, K, 3); K is 0 without KEYPOINT_ON


class Augmenter:
    def __init__(self, cfg: CfgNode, split: Split) -> None:
        self.input, self.split, self.windows = cfg.INPUT, split, takes_windows(cfg.INPUT)
        self.images = ImageStore(
            split, Levels.from_config(cfg), cfg.DATALOADER.CACHE_GB * 2**30, self.windows
        )
        self.mask_size = MASK_SIZE if cfg.MODEL.MASK_ON else 0
        self.keypoints = split.keypoints if cfg.MODEL.KEYPOINT_ON else split.keypoints[:, :0]
        self._has_mask = split.masks.present
        mean = np.round(cfg.MODEL.PIXEL_MEAN).clip(0, 255).astype(np.uint8)
        self.fill = mean[::-1] if cfg.INPUT.FORMAT == "BGR" else mean
        self._blank = np.empty((0, 0, 3), np.uint8)
        # The share of a cut object that must show. A window cuts many more than a letterbox does.
        self.least_shown = 0.3 if cfg.INPUT.WINDOW or self.windows else 0.1

    def __call__(self, index: int, rng: np.random.Generator, mosaic: bool) -> Sample:
        size, views = draw_layout(self.input, self.split, index, rng, mosaic)
        axes = [axis for axis in _FLIPPED_AXES[self.input.RANDOM_FLIP] if rng.random() < 0.5]
        if len(views) == 1 and not self.windows:  # The image turns over, and its padding stays.
            views = [(index, _opposite(views[0][1], size, axes))]
        canvas = self._canvas(size)
        placed = zip(*(self._place(image, view, canvas) for image, view in views), strict=True)
        sample = Sample(
            canvas,
            np.array([image for image, _ in views]),
            np.array(
                [view.to_canvas(np.array([0, 0, *view.image_size[::-1]])) for _, view in views]
            ),
            np.array([view.bounds_on(size) for _, view in views]),
            *map(np.concatenate, placed),
        )
        for axis in axes:
            _flip(sample, axis)
            if sample.keypoints.size and self.split.skeleton.mirrored:
                sample.keypoints = sample.keypoints[:, self.split.skeleton.mirrored]
        if any(self.input.HSV):
            sample.image = _jitter_hsv(sample.image, rng.uniform(-1, 1, 3) * self.input.HSV)
        return sample

    def _canvas(self, size: tuple[int, int]) -> np.ndarray:
        if has_own_shapes(self.input):
            return np.empty((*size, 3), np.uint8)
        if self._blank.shape[:2] != size:
            self._blank = np.tile(self.fill, (*size, 1))
        return self._blank.copy()

    def _place(self, index: int, view: View, canvas: np.ndarray) -> tuple[np.ndarray, ...]:
        """Draw a view. Return its window, and the labels of the objects that it shows."""
        split, window = self.split, view.window(canvas.shape[:2])
        if (window[2:] > window[:2]).all():
            view.draw(self.images[index], canvas)

        objects = split.objects(index)
        whole = view.to_canvas(split.boxes[objects])
        boxes = whole.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        extent, whole_extent = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
        # A cut object stays if enough of it, and two pixels each way, still show.
        keep = (extent > np.minimum(whole_extent / 2, 2).clip(1e-3)).all(1)
        keep &= extent.prod(1) > self.least_shown * whole_extent.prod(1)

        for i in np.flatnonzero(split.kinds[objects] == Kind.IGNORE):
            x0, y0, x1, y1 = region = boxes[i].round().astype(int)
            if x1 > x0 and y1 > y0:
                mask = segmentations.parse(split.masks[objects[i]])
                covered = segmentations.rasterize(mask, view.to_image(region), y1 - y0, x1 - x0)
                canvas[y0:y1, x0:x1][covered > 0] = self.fill

        keep &= split.kinds[objects] <= Kind.DIFFICULT
        if self.input.CROP.ENABLED and self.mask_size:  # As in Detectron2, boxes follow cut masks.
            cut = np.flatnonzero(keep & (boxes != whole).any(1) & self._has_mask[objects])
            for i, bitmap in zip(cut, self._bitmaps(objects[cut], view, boxes[cut]), strict=True):
                x, y, width, height = cv2.boundingRect(bitmap)
                shares = np.array([x, y, x + width, y + height]) / self.mask_size
                boxes[i] = np.tile(boxes[i, :2], 2) + shares * np.tile(extent[i], 2)
                keep[i] = width > 0
        objects, boxes = objects[keep], boxes[keep]
        masks, points = self._bitmaps(objects, view, boxes), self.keypoints[objects]
        points[..., :2] = view.to_canvas(np.tile(points[..., :2], 2))[..., :2]
        points[((points[..., :2] < window[:2]) | (points[..., :2] > window[2:])).any(2)] = 0
        return window[None], boxes, split.labels[objects], masks, points

    def _bitmaps(self, objects: np.ndarray, view: View, boxes: np.ndarray) -> np.ndarray:
        side = self.mask_size
        bitmaps = np.zeros((len(objects), side, side), np.uint8)
        for bitmap, j, box in zip(bitmaps, objects, view.to_image(boxes), strict=True):
            if side and (blob := self.split.masks[j]):
                bitmap[:] = segmentations.rasterize(segmentations.parse(blob), box, side, side)
        return bitmaps


def _opposite(view: View, canvas_size: tuple[int, int], axes: list[int]) -> View:
    """The view at the place from which flipping the canvas along ``axes`` brings it back."""
    spare = np.tile((canvas_size - view.size)[::-1], 2)
    moved = np.tile([1 in axes, 0 in axes], 2)
    if view.bounds is not None:
        opposite = np.tile(canvas_size[::-1], 2) - np.roll(view.bounds, 2)
        view = view._replace(bounds=np.where(moved, opposite, view.bounds))
    return view._replace(origin=np.where(moved, spare - view.origin, view.origin))


def _flip(sample: Sample, axis: int) -> None:
    ends, length = [1 - axis, 3 - axis], sample.image.shape[axis]
    sample.image = cv2.flip(sample.image, axis)
    sample.masks = np.flip(sample.masks, 1 + axis)
    sample.keypoints[..., 1 - axis] = length - sample.keypoints[..., 1 - axis]
    sample.placements[:, ends] = length - sample.placements[:, ends]
    for boxes in (sample.boxes, sample.windows, sample.bounds):
        boxes[:, ends] = length - boxes[:, ends[::-1]]


def _jitter_hsv(image: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Turn the hue by ``change[0]`` of a circle; scale saturation and value by 1 + the rest."""
    levels = np.arange(256)
    hue = (levels + round(180 * change[0])) % 180
    table = np.stack([hue, levels * (1 + change[1]), levels * (1 + change[2])], axis=1)
    hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
