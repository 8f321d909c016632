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

from ..config import SIZE_MULTIPLE
from ..ops.batch import Batch, stack_images
from ..ops.boxes import clip

_XYXY = [1, 0, 1, 0]  # from height and width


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

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """The whole image at the view's scale."""
        return resize(image, (int(self.size[0]), int(self.size[1])))

    def draw(self, image: np.ndarray, canvas: np.ndarray) -> None:
        x0, y0, x1, y1 = window = self.window(canvas.shape[:2])
        left, top, right, bottom = window - self.origin
        canvas[y0:y1, x0:x1] = self.pixels(image)[top:bottom, left:right]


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


def padded_size(size: Any) -> Any:
    return (size + SIZE_MULTIPLE - 1) // SIZE_MULTIPLE * SIZE_MULTIPLE


def resize(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Pillow's bilinear resize of (H, W, 3) uint8, to within 1, in PyTorch's faster kernel."""
    if image.shape[:2] == tuple(size):
        return image
    pixels = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    pixels = F.interpolate(pixels, [int(n) for n in size], mode="bilinear", antialias=True)
    return pixels.permute(0, 2, 3, 1)[0].numpy()


class Preprocessor(NamedTuple):
    """Makes test batches. An image's padding depends on that image alone, never on its batch."""

    limits: tuple[int, int]  # the largest short side and the largest long side
    square: int  # the side to pad to; 0 pads each image by its own size
    max_zoom: float = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Preprocessor":
        if side := padded_size(math.ceil(cfg.INPUT.LETTERBOX * cfg.INPUT.TEST_ZOOM)):
            square = side if cfg.INPUT.TEST_SQUARE or not cfg.INPUT.WINDOW else 0
            return cls((side, side), square, cfg.INPUT.MAX_ZOOM * cfg.INPUT.TEST_ZOOM)
        return cls((cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST), 0)

    @classmethod
    def at_training_scale(cls, cfg: CfgNode) -> "Preprocessor":
        """The views of which a frozen network's maps are cached."""
        if side := cfg.INPUT.LETTERBOX:
            return cls((side, side), 0, cfg.INPUT.MAX_ZOOM)
        return cls((int(np.max(cfg.INPUT.MIN_SIZE_TRAIN)), cfg.INPUT.MAX_SIZE_TRAIN), 0)

    def view(self, image_size: Any) -> View:
        return View(image_size, fitted_size(image_size, *self.limits, self.max_zoom))

    def canvas_size(self, view: View) -> Any:
        return view.size.clip(min=self.square) if self.square else padded_size(view.size)

    def __call__(self, images: Sequence[np.ndarray]) -> list[Batch]:
        """Batches of neighbours of one padded size, from (H, W, 3) RGB images, in order."""
        pairs = [(image, self.view(np.array(image.shape[:2]))) for image in images]
        batches = []
        for size, group in groupby(pairs, lambda pair: self.canvas_size(pair[1]).tolist()):
            members = list(group)
            batch = stack_images([view.pixels(image) for image, view in members], *size)
            batch["output_sizes"] = torch.tensor([image.shape[:2] for image, _ in members])
            batches.append(batch)
        return batches


def to_output_size(found: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
    """Padded detections in the pixels of the original images. Empty boxes are struck out."""
    sizes, scaled = batch["output_sizes"], batch["image_sizes"]
    view = View(sizes[:, None].float(), scaled[:, None].float())
    boxes = clip(view.to_image(found["boxes"]), sizes)
    scores = torch.where((boxes[..., 2:] - boxes[..., :2]).amin(2) > 0, found["scores"], -1)
    return found | {"boxes": boxes, "scores": scores}
