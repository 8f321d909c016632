"""The view: an image at a scale, of which a canvas shows a window.

Training samples, test batches and the exported graph all get their pixels and map their boxes
through it. Its arithmetic is written so that it runs on NumPy arrays and on traced tensors alike.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from ..config.validation import TEST_SCALES
from ..ops.batch import Batch, stack_images
from ..ops.boxes import clip
from ..utils.sizes import padded_size
from .images import Pixels
from .resampling import resample

_XYXY = [1, 0, 1, 0]  # from height and width
# An image is far larger than any in training from this multiple of the largest side.
_FAR_LARGER = 1.5
_WHOLE_UP_TO = 2**14


class View(NamedTuple):
    image_size: Any  # (..., 2) height and width of the image
    size: Any  # (..., 2) the same at the view's scale
    origin: Any = 0  # (..., 4) x, y, x, y: where the image's top left corner is on the canvas
    bounds: Any = None  # (4,) the XYXY part of the canvas that it may cover; None is all

    def to_canvas(self, boxes: Any) -> Any:
        return boxes * (self.size / self.image_size)[..., _XYXY] + self.origin

    def to_image(self, boxes: Any) -> Any:
        return (boxes - self.origin) * (self.image_size / self.size)[..., _XYXY]

    def window(self, canvas_size: Sequence[int]) -> np.ndarray:
        """The XYXY part of a canvas that the image covers."""
        whole = self.origin + np.array([0, 0, self.size[1], self.size[0]])
        bounds = self.bounds_on(canvas_size)
        return whole.clip(np.tile(bounds[:2], 2), np.tile(bounds[2:], 2))

    def bounds_on(self, canvas_size: Sequence[int]) -> np.ndarray:
        return np.array([0, 0, *canvas_size[::-1]]) if self.bounds is None else self.bounds

    def pixels(self, image: Pixels) -> np.ndarray:
        """The whole image at the view's scale."""
        if not isinstance(image, np.ndarray):
            return resample(image, self.size, (0, 0, self.size[1], self.size[0]))
        return resize(image, (int(self.size[0]), int(self.size[1])))

    def part(self, image: Pixels, window: np.ndarray) -> np.ndarray:
        """An XYXY window of the image at the view's scale."""
        left, top, right, bottom = window
        # PyTorch resizes several times as fast as Pillow, but only whole images.
        is_much = 6 * (right - left) * (bottom - top) > self.size.prod()
        if is_much:
            return self.pixels(image)[top:bottom, left:right]
        return resample(image, self.size, window.tolist())

    def draw(self, image: Pixels, canvas: np.ndarray) -> None:
        x0, y0, x1, y1 = window = self.window(canvas.shape[:2])
        canvas[y0:y1, x0:x1] = self.part(image, window - self.origin)


def fitted_size(image_size: Any, short: float, long: float, max_zoom: float = 0) -> Any:
    """The size (2,) under Detectron2's ``ResizeShortestEdge(short, long)``; 0 keeps the size.

    Args:
        max_zoom: above 0, enlarge by no more than this.
    """
    if not short:
        return image_size
    if is_tensor := isinstance(image_size, Tensor):
        # An exported graph must round alike. It would divide plain numbers through a reciprocal,
        # and compute with tensors of no dimensions in float32.
        sides, limits = (
            image_size.double(),
            torch.tensor([short, long, max_zoom], dtype=torch.float64),
        )
    else:
        sides, limits = np.asarray(image_size, float), np.array([short, long, max_zoom], float)  # type: ignore[assignment]
    scale = (limits[:1] / sides.min()).clip(max=limits[1:2] / sides.max())
    if max_zoom:
        scale = scale.clip(max=limits[2:])
    size = (sides * scale + 0.5).clip(min=1)
    return size.long() if is_tensor else size.astype(np.int64)  # type: ignore[attr-defined]


class Resizing(NamedTuple):
    """The size that an image has at a run's scale, whether that fits the model or not."""

    limits: tuple[float, float]  # the largest short side and the largest long side
    pixel_scale: float = 0  # above 0, this factor counts instead

    @classmethod
    def in_training(cls, settings: CfgNode, short: float = 0) -> "Resizing":
        """
        Args:
            settings: ``cfg.INPUT``.
            short: one of its MIN_SIZE_TRAIN; by default the largest.
        """
        short = settings.LETTERBOX or short or np.max(settings.MIN_SIZE_TRAIN)
        long = settings.LETTERBOX or settings.MAX_SIZE_TRAIN
        return cls((settings.SPAN * int(short), settings.SPAN * long), settings.PIXEL_SCALE)

    def __call__(self, image_size: np.ndarray) -> np.ndarray:
        if self.pixel_scale:
            return (image_size * self.pixel_scale + 0.5).astype(np.int64).clip(min=1)
        return fitted_size(image_size, *self.limits)

    def factor(self, image_size: np.ndarray) -> float:
        return self.pixel_scale or float(self(image_size).max() / image_size.max())


def resize(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Pillow's bilinear resize of (H, W, 3) uint8, to within 1, in PyTorch's faster kernel."""
    if image.shape[:2] == tuple(size):
        return image
    pixels = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    pixels = F.interpolate(pixels, [int(n) for n in size], mode="bilinear", antialias=True)
    return pixels.permute(0, 2, 3, 1)[0].numpy()


class Preprocessor(NamedTuple):
    """Makes test batches. An image's padding depends on that image alone, never on its batch."""

    resizing: Resizing
    tile: int  # the longest side that the model is shown
    overlap: int = 0
    pads_to_square: bool = False
    trained_sides: Sequence[int] = ()  # the median and the largest
    far_larger: str = "auto"  # TEST.SCALE
    keeps_images: bool = False  # for TEST.AUG, which makes its own batches

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Preprocessor":
        settings, test = cfg.INPUT, cfg.TEST
        zoom, side = settings.TEST_ZOOM, settings.LETTERBOX
        if side := padded_size(math.ceil(side * zoom)):
            short, long = side, side
        else:
            short, long = settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST
        resizing = Resizing(
            (settings.SPAN * short, settings.SPAN * long), settings.PIXEL_SCALE * zoom
        )
        trained_sides = cfg.DATASETS.IMAGE_SIDES
        if test.SCALE not in TEST_SCALES:
            resizing, trained_sides = resizing._replace(pixel_scale=float(test.SCALE)), ()
        # Without a short side, Detectron2 keeps an image as it is, however large.
        tile = padded_size(math.ceil(test.TILE * zoom)) or (long if short else _WHOLE_UP_TO)
        square = bool(side) and settings.TEST_SQUARE
        overlap = min(round(test.TILE_OVERLAP * zoom), tile // 2)
        return cls(resizing, tile, overlap, square, trained_sides, test.SCALE, test.AUG.ENABLED)

    @property
    def limits(self) -> tuple[int, int]:
        """The largest short side and the largest long side of an image that is seen whole."""
        if self.resizing.pixel_scale:
            return self.tile, self.tile
        short, long = (min(round(limit), self.tile) for limit in self.resizing.limits)
        return short, long

    @property
    def square(self) -> int:
        """The side to pad to; 0 pads each image by its own size."""
        return padded_size(self.limits[1]) if self.pads_to_square else 0

    def view(self, image_size: Any) -> View:
        """The whole image: at the run's scale, or smaller if that is too large for one tile."""
        return View(image_size, fitted_size(image_size, *self.limits, self.resizing.pixel_scale))

    def canvas_size(self, view: View) -> Any:
        return view.size.clip(min=self.square) if self.square else padded_size(view.size)

    def factors(self, image_size: Sequence[int]) -> list[float]:
        """The scale of an image or, where that is open, the lowest and the highest likely one."""
        size = np.array(image_size)
        if not self.trained_sides or size.max() < _FAR_LARGER * self.trained_sides[1]:
            return [self.resizing.factor(size)]
        shrinking = self.trained_sides[0] / size.max()
        pixels = self.resizing.factor(size * shrinking)
        known = {"scene": [pixels * shrinking], "pixels": [pixels]}
        return known.get(self.far_larger, [pixels * shrinking, pixels])

    def __call__(self, images: Sequence[Pixels]) -> list[Batch | Pixels]:
        """In order: batches of neighbours of one padded size, and the images that need tiles."""
        if self.keeps_images:
            return list(images)
        inputs: list[Batch | Pixels] = []
        for is_whole, group in groupby(images, lambda image: self.sees_whole(image.shape[:2])):
            members = list(group)
            inputs += self.whole(members) if is_whole else members
        return inputs

    def sees_whole(self, image_size: Sequence[int]) -> bool:
        """Whether an image needs no tiles."""
        size, (factor, *others) = np.array(image_size), self.factors(image_size)
        return not others and abs(self.view(size).size.max() - factor * size.max()) <= 1

    def whole(self, images: Sequence[Pixels]) -> list[Batch]:
        pairs = [(image, self.view(np.array(image.shape[:2]))) for image in images]
        batches = []
        for size, group in groupby(pairs, lambda pair: self.canvas_size(pair[1]).tolist()):
            members = list(group)
            batch = stack_images([view.pixels(image) for image, view in members], *size)
            batch["output_sizes"] = torch.tensor([image.shape[:2] for image, _ in members])
            batches.append(batch)
        return batches

    def of_tiles(self, tiles: Sequence[np.ndarray]) -> Batch:
        """A batch of windows of one size, which are at their scale already."""
        size = padded_size(np.array(tiles[0].shape[:2]))
        if self.pads_to_square:
            size = size.clip(min=self.square)
        batch = stack_images(tiles, *size.tolist())
        return batch | {"output_sizes": batch["image_sizes"]}


def to_output_size(found: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
    """Padded detections in the pixels of the original images. Empty boxes are struck out."""
    sizes, scaled = batch["output_sizes"], batch["image_sizes"]
    view = View(sizes[:, None].float(), scaled[:, None].float())
    boxes = clip(view.to_image(found["boxes"]), sizes)
    scores = torch.where((boxes[..., 2:] - boxes[..., :2]).amin(2) > 0, found["scores"], -1)
    if "keypoints" in found:
        points, confidences = found["keypoints"].split([2, 1], dim=3)
        points = points * (sizes / scaled).flip(1)[:, None, None]
        found = found | {"keypoints": torch.cat([points, confidences], 3)}
    return found | {"boxes": boxes, "scores": scores}
