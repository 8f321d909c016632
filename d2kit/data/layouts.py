"""Where a training sample's images go: Detectron2's resizing, the letterbox, or a window."""

from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..utils.sizes import padded_size
from .records import Kind, Split
from .scale import Scale
from .views import Resizing, View, fitted_size

# The most by which a window's mosaic shrinks its images. Its seams follow cells of this side.
_MOSAIC_ZOOM, _SEAM_STEP = 0.7, 16
# An image may stop this many pixels short of its window's edge, or pass it by as many.
_EDGE_PLAY = 8
# The share of a large image's windows that are placed around an object.
_AROUND_OBJECTS = 0.7
# To show all of such an object, a window takes its image smaller by up to this factor.
_MOST_SHRUNK = 8


class Layout(NamedTuple):
    size: tuple[int, int]  # of the canvas
    views: list[tuple[int, View]]  # each with its image's index


def takes_windows(settings: CfgNode) -> bool:
    """Whether the run's scale may make an image larger than the model takes."""
    return Scale(settings.SPAN, settings.PIXEL_SCALE).needs_windows


def has_own_shapes(settings: CfgNode) -> bool:
    """Whether a sample has the shape of its image, as in Detectron2."""
    return not settings.LETTERBOX and not takes_windows(settings)


def window_size(settings: CfgNode) -> np.ndarray:
    side = settings.LETTERBOX or np.max(settings.MIN_SIZE_TRAIN) or settings.MAX_SIZE_TRAIN
    return padded_size((side * np.array(settings.WINDOW or [1, 1])).astype(int).clip(1))


def windows_in_a_pass(settings: CfgNode, sizes: np.ndarray) -> np.ndarray:
    """(I,) how many samples it takes to see the area of each image of ``sizes`` (I, 2) once."""
    if not takes_windows(settings):
        return np.ones(len(sizes), int)
    distinct, of_image = np.unique(sizes, axis=0, return_inverse=True)
    resizing = Resizing.in_training(settings)
    scaled = np.array([resizing(size) for size in distinct])
    counts = (scaled / window_size(settings)).clip(min=1).prod(1)
    return counts.round().astype(int)[of_image.ravel()]


def draw_layout(
    settings: CfgNode, split: Split, index: int, rng: np.random.Generator, mosaic: bool
) -> Layout:
    """
    Args:
        settings: ``cfg.INPUT``.
        mosaic: whether the sample may show three more images than ``index``.
    """
    if has_own_shapes(settings):
        return _resized(settings, split.sizes, index, rng)
    mosaic = mosaic and rng.random() < settings.MOSAIC
    if settings.WINDOW or takes_windows(settings):
        return _window(settings, split, index, rng, mosaic)
    return _letterbox(settings, split.sizes, index, rng, mosaic)


def _short_side(settings: CfgNode, rng: np.random.Generator) -> int:
    shorts = np.atleast_1d(settings.MIN_SIZE_TRAIN)
    if settings.MIN_SIZE_TRAIN_SAMPLING == "range":
        shorts = np.arange(shorts[0], shorts[-1] + 1)
    return rng.choice(shorts)


def _resized(settings: CfgNode, sizes: np.ndarray, index: int, rng: np.random.Generator) -> Layout:
    short, part = _short_side(settings, rng), _crop_size(settings.CROP, sizes[index], rng)
    size = fitted_size(part, short, settings.MAX_SIZE_TRAIN)
    return Layout((size[0], size[1]), [(index, _view_of_part(sizes[index], part, size, 0, rng))])


def _crop_size(crop: CfgNode, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The height and width that Detectron2's ``RandomCrop`` would keep of an image."""
    if not crop.ENABLED:
        return size
    given = np.array(crop.SIZE)
    if crop.TYPE == "absolute_range":
        lowest, highest = np.minimum(given[:, None].astype(int), size)
        return rng.integers(lowest, highest, endpoint=True)
    if crop.TYPE == "absolute":
        return np.minimum(given.astype(int), size).clip(1)
    shares = rng.uniform(given, 1) if crop.TYPE == "relative_range" else given
    return (size * shares + 0.5).astype(int).clip(1)


def _view_of_part(
    image_size: np.ndarray,
    part: np.ndarray,
    size: np.ndarray,
    corner: Any,
    rng: np.random.Generator,
) -> View:
    """The view that shows a random ``part`` of an image in ``size`` pixels, from ``corner`` on."""
    origin = np.zeros(4, int) + np.resize(corner, 4)
    if (part == image_size).all():
        return View(image_size, size, origin)
    whole = (image_size * size / part).round().astype(int)
    offset = rng.integers(whole - size, endpoint=True)[::-1]
    return View(image_size, whole, origin - np.tile(offset, 2), origin + [0, 0, *size[::-1]])


def _letterbox(
    settings: CfgNode, sizes: np.ndarray, index: int, rng: np.random.Generator, mosaic: bool
) -> Layout:
    side = settings.LETTERBOX
    longest = side * (1 + rng.uniform(-1, 1) * settings.SCALE)
    shift = side * settings.SHIFT * rng.uniform(-1, 1, 2)
    others = rng.integers(len(sizes), size=3 if mosaic else 0)
    indices = rng.permutation([index, *others]).tolist()
    parts = [_crop_size(settings.CROP, sizes[i], rng) for i in indices]
    scaled = [fitted_size(part, longest, longest) for part in parts]
    if mosaic:  # Four images meet at a random point.
        point = (side / 2 + shift + rng.uniform(-0.5, 0.5, 2) * longest).astype(int)
        reaches = ([1, 1], [0, 1], [1, 0], [0, 0])  # whether each lies to its left, and above
        corners = [point - size[::-1] * r for size, r in zip(scaled, reaches, strict=True)]
    else:
        # The shifts reach the top left corner, where a test image lies.
        centred = (side - scaled[0][::-1]) / 2
        corners = [(np.minimum(centred, side * settings.SHIFT) + shift).round().astype(int)]
    views = []
    for i, part, size, corner in zip(indices, parts, scaled, corners, strict=True):
        view = _view_of_part(sizes[i], part, size, corner, rng)
        if view.bounds is not None:
            view = view._replace(bounds=view.bounds.clip(0, side))
        views.append((i, view._replace(bounds=view.window((side, side))) if mosaic else view))
    return Layout((side, side), views)


def _window(
    settings: CfgNode, split: Split, index: int, rng: np.random.Generator, mosaic: bool
) -> Layout:
    """A random part of the image, or in a mosaic of each of four, at about the test scale."""
    sizes, (height, width) = split.sizes, window_size(settings).tolist()
    resizing = Resizing.in_training(
        settings, 0 if settings.LETTERBOX else _short_side(settings, rng)
    )
    parts, indices = [[0, 0, width, height]], [index]
    if mosaic:
        x, y = (_SEAM_STEP * round(rng.uniform(0.3, 0.7) * n / _SEAM_STEP) for n in (width, height))
        parts = [[0, 0, x, y], [x, 0, width, y], [0, y, x, height], [x, y, width, height]]
        indices = rng.permutation([index, *rng.integers(len(sizes), size=3)]).tolist()
    views = []
    for i, part in zip(indices, np.array(parts), strict=True):
        zoom = np.exp(rng.uniform(*np.log([1 - settings.SCALE, 1 + settings.SCALE])))
        zoom *= max(_MOSAIC_ZOOM, 1 - settings.SCALE) if mosaic else 1
        stretch = np.exp(rng.uniform(-1, 1) * settings.STRETCH)
        size = resizing(sizes[i]) * zoom * [1 / stretch, stretch]
        room = part[2:] - part[:2]
        box = _some_object(split, i, rng) if takes_windows(settings) else None
        if box is not None:
            excess = ((box[2:] - box[:2]) * size[::-1] / room).max()
            size /= min(excess / rng.uniform(0.5, 0.9), _MOST_SHRUNK) if excess > 1 else 1
        size = size.round().astype(int).clip(1)
        spare, position = room - size[::-1], rng.random(2)
        corner = position * spare
        if box is not None:
            box = box * np.tile(size[::-1], 2)
            around = position * (room - box[2:]) - (1 - position) * box[:2]
            corner = around.clip(np.minimum(spare, 0), np.maximum(spare, 0))
        corner = part[:2] + corner + rng.uniform(-1, 1, 2) * _EDGE_PLAY
        views.append((i, View(sizes[i], size, np.tile(corner.round().astype(int), 2), part)))
    return Layout((height, width), views)


def _some_object(split: Split, index: int, rng: np.random.Generator) -> np.ndarray | None:
    """The box that a window is to hold, in shares of its image; None to place it anywhere."""
    objects = split.objects(index)
    objects = objects[split.kinds[objects] <= Kind.DIFFICULT]
    if not len(objects) or rng.random() >= _AROUND_OBJECTS:
        return None
    return split.boxes[rng.choice(objects)] / np.tile(split.sizes[index, ::-1], 2)
