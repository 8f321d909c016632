"""The scale at which a model can find a dataset's objects. The plan and `check` share these rules.

An object's size is the root of its box's area. A ``side`` is what a model's letterbox has.
"""

from typing import NamedTuple

import numpy as np

from ..utils.sizes import SIZE_MULTIPLE, padded_size
from .statistics import SplitStatistics

# Models miss most objects under the first number of pixels, and many under the second.
SMALLEST, _SMALL = 16, 32
# Objects are lost in a shrunk image if their median is under this many pixels.
_LOST = 24
# They find an object worse if it is over this share of their side.
_LARGEST = 0.7
# The median object is then shown at about this size: for a convolutional trunk, and for a ViT.
_FOR_FINE_STRIDES, _FOR_PATCHES = 40, 72
_MOST_ENLARGED = 4
# A larger span is slower, so it must bring this share of all objects more into range.
_SPANS, _WORTHWHILE = np.array([1.0, 1.5, 2.0]), 0.15
# Shares of the image's longer side, by which the default model is chosen.
LARGE, _MEDIUM, _TINY = 0.19, 0.15, 0.07
# A CPU takes minutes to run a ViT on more images than this.
_MANY_IMAGES = 1800


class Scale(NamedTuple):
    span: float = 1.0  # an image's longer side is this many sides
    pixel_scale: float = 0.0  # above 0, every image is resized by this factor instead
    reason: str = ""

    @property
    def needs_windows(self) -> bool:
        return self.span > 1 or self.pixel_scale > 0

    def factors(self, data: SplitStatistics, side: int) -> np.ndarray:
        """(I,) by how much each image is resized."""
        if self.pixel_scale:
            return np.full(data.images, self.pixel_scale)
        return self.span * side / data.image_sides

    def object_pixels(self, data: SplitStatistics, side: int) -> np.ndarray:
        """(O,) the objects' sizes as the model sees them."""
        return data.object_pixels * self.factors(data, side)[data.owners]

    def areas(self, data: SplitStatistics, side: int) -> np.ndarray:
        """(I,) how many ordinary images that fit the side each image is worth; at least 1."""
        pixels = data.image_sizes.prod(1) * self.factors(data, side) ** 2
        return (
            (pixels / (0.75 * side**2)).clip(min=1) if self.needs_windows else np.ones_like(pixels)
        )


def choose_scale(data: SplitStatistics, side: int, wanted: float = _FOR_FINE_STRIDES) -> Scale:
    """
    Args:
        wanted: the size of the median object, if a whole image shows it too small.
    """
    fitted = Scale().object_pixels(data, side)
    if data.is_benchmark or not len(fitted):
        return Scale()
    if not _are_lost(data, side):
        seen = _SPANS[:, None] * fitted
        in_range = ((seen >= _SMALL) & (seen <= _LARGEST * side)).sum(1)
        is_worthwhile = in_range.max() - in_range[0] >= _WORTHWHILE * len(fitted)
        span = float(_SPANS[in_range.argmax()]) if is_worthwhile else 1.0
        return Scale(
            span, reason=f"{(fitted < _SMALL).mean():.0%} of the objects would be too small"
        )

    # Microscopes give one scale at any size of image; cameras give one scene at any resolution.
    pixels = data.object_pixels
    has_one_scale = np.log(pixels).std() < np.log(fitted).std() + 0.15
    sizes = pixels if has_one_scale else fitted
    enlarged = np.median(pixels) / np.median(sizes)  # the factor that keeps the image's pixels
    small, median = np.quantile(sizes, [0.1, 0.5])
    factor = max(wanted / median, min(SMALLEST / small, enlarged))
    factor = round(float(min(factor, _MOST_ENLARGED * enlarged)), 2 if factor > 0.1 else 4)
    reason = f"in a whole image, the median object would span {np.median(fitted):.0f} px"
    return Scale(1.0, factor, reason) if has_one_scale else Scale(max(factor, 1.0), 0.0, reason)


def _are_lost(data: SplitStatistics, side: int) -> bool:
    lower, median = np.quantile(data.object_sizes * side, [0.25, 0.5])
    return bool(median < _LOST or lower < 0.75 * SMALLEST)


def choose_tile(data: SplitStatistics, scale: Scale, side: int, most_sides: int) -> int:
    """The side of the largest image that is seen whole at test time, and of the others' tiles.

    Args:
        most_sides: how many times its training side the model may be shown.
    """
    if not scale.needs_windows:
        return side
    longest = (data.image_sides * scale.factors(data, side)).max()
    return int(padded_size(int(np.clip(longest, side, most_sides * side))))


def choose_overlap(data: SplitStatistics, scale: Scale, side: int, tile: int) -> int:
    """Tiles overlap by enough to show most objects whole. The others are joined from parts."""
    sizes = scale.object_pixels(data, side)
    return int(np.clip(np.quantile(sizes, 0.75) if len(sizes) else 0, SIZE_MULTIPLE, tile // 4))


class DefaultView(NamedTuple):
    """What the default model makes of a dataset."""

    fine_strides: bool  # whether it needs a convolutional trunk
    side: int
    wanted: float  # for :func:`choose_scale`

    @property
    def most_sides(self) -> int:
        """A ViT's time grows faster than its input."""
        return 4 if self.fine_strides else 1


def default_view(data: SplitStatistics, on_cpu: bool = False) -> DefaultView:
    median, largest = np.quantile(data.object_sizes, [0.5, 0.9])
    all_tiny = median < _TINY and largest < 2 * _TINY
    if all_tiny or _are_lost(data, 512):
        # Objects of many pixels in a very large image are ordinary ones, if there is time for them.
        scale = choose_scale(data, 448, _FOR_PATCHES)
        has_detail = np.median(scale.factors(data, 448)) <= 1.5
        if _are_lost(data, 448) and has_detail and scale.areas(data, 448).sum() <= _MANY_IMAGES:
            return DefaultView(False, 448, _FOR_PATCHES)
        if all_tiny or not has_detail or scale.needs_windows:
            return DefaultView(True, 256, _FOR_FINE_STRIDES)
    side = 384 if median >= LARGE else 448 if median >= _MEDIUM else 512
    is_hurried = on_cpu and data.images > _MANY_IMAGES
    return DefaultView(False, 384 if is_hurried else side, _FOR_PATCHES)
