"""Where a training sample's images go: Detectron2's resizing, the letterbox, or a window."""

from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from .views import View, fitted_size, padded_size

# A window's mosaic shows its images smaller by this factor. Its seams follow cells of this side.
_MOSAIC_ZOOM, _SEAM_STEP = 0.7, 16
# An image may stop this many pixels short of its window's edge, or pass it by as many.
_EDGE_PLAY = 8


class Layout(NamedTuple):
    size: tuple[int, int]  # of the canvas
    views: list[tuple[int, View]]  # each with its image's index


def draw_layout(
    settings: CfgNode, sizes: np.ndarray, index: int, rng: np.random.Generator, mosaic: bool
) -> Layout:
    """
    Args:
        settings: ``cfg.INPUT``.
        sizes: (I, 2) of all images, among which a mosaic draws three more than ``index``.
    """
    if not settings.LETTERBOX:
        return _resized(settings, sizes, index, rng)
    mosaic = mosaic and rng.random() < settings.MOSAIC
    return (_window if settings.WINDOW else _letterbox)(settings, sizes, index, rng, mosaic)


def _resized(settings: CfgNode, sizes: np.ndarray, index: int, rng: np.random.Generator) -> Layout:
    shorts = np.atleast_1d(settings.MIN_SIZE_TRAIN)
    if settings.MIN_SIZE_TRAIN_SAMPLING == "range":
        shorts = np.arange(shorts[0], shorts[-1] + 1)
    size = fitted_size(sizes[index], rng.choice(shorts), settings.MAX_SIZE_TRAIN)
    return Layout((size[0], size[1]), [(index, View(sizes[index], size))])


def _letterbox(
    settings: CfgNode, sizes: np.ndarray, index: int, rng: np.random.Generator, mosaic: bool
) -> Layout:
    side = settings.LETTERBOX
    longest = side * (1 + rng.uniform(-1, 1) * settings.SCALE)
    shift = side * settings.SHIFT * rng.uniform(-1, 1, 2)
    others = rng.integers(len(sizes), size=3 if mosaic else 0)
    indices = rng.permutation([index, *others]).tolist()
    scaled = [fitted_size(sizes[i], longest, longest) for i in indices]
    if mosaic:  # Four images meet at a random point.
        point = (side / 2 + shift + rng.uniform(-0.5, 0.5, 2) * longest).astype(int)
        reaches = ([1, 1], [0, 1], [1, 0], [0, 0])  # whether each lies to its left, and above
        corners = [point - size[::-1] * r for size, r in zip(scaled, reaches, strict=True)]
    else:
        # The shifts reach the top left corner, where a test image lies.
        centred = (side - scaled[0][::-1]) / 2
        corners = [(np.minimum(centred, side * settings.SHIFT) + shift).round().astype(int)]
    views = []
    for i, size, corner in zip(indices, scaled, corners, strict=True):
        view = View(sizes[i], size, np.tile(corner, 2))
        views.append((i, view._replace(bounds=view.window((side, side))) if mosaic else view))
    return Layout((side, side), views)


def _window(
    settings: CfgNode, sizes: np.ndarray, index: int, rng: np.random.Generator, mosaic: bool
) -> Layout:
    """A random part of the image, or in a mosaic of each of four, at about the test scale."""
    shares = np.array(settings.WINDOW)
    height, width = padded_size((settings.LETTERBOX * shares).astype(int).clip(1)).tolist()
    parts, indices = [[0, 0, width, height]], [index]
    if mosaic:
        x, y = (_SEAM_STEP * round(rng.uniform(0.3, 0.7) * n / _SEAM_STEP) for n in (width, height))
        parts = [[0, 0, x, y], [x, 0, width, y], [0, y, x, height], [x, y, width, height]]
        indices = rng.permutation([index, *rng.integers(len(sizes), size=3)]).tolist()
    views = []
    for i, part in zip(indices, np.array(parts), strict=True):
        zoom = np.exp(rng.uniform(*np.log([1 - settings.SCALE, 1 + settings.SCALE])))
        zoom *= _MOSAIC_ZOOM if mosaic else 1
        stretch = np.exp(rng.uniform(-1, 1) * settings.STRETCH)
        fitted = fitted_size(sizes[i], settings.LETTERBOX, settings.LETTERBOX, settings.MAX_ZOOM)
        size = (fitted * zoom * [1 / stretch, stretch]).round().astype(int).clip(1)
        spare = part[2:] - part[:2] - size[::-1]
        corner = part[:2] + rng.random(2) * spare + rng.uniform(-1, 1, 2) * _EDGE_PLAY
        views.append((i, View(sizes[i], size, np.tile(corner.round().astype(int), 2), part)))
    return Layout((height, width), views)
