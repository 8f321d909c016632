"""The sizes of a dataset's objects, and how the default model would see them."""

from dataclasses import dataclass

import numpy as np

from ..data import scale as rules
from ..data.levels import Levels, Range, shared_range
from ..data.records import Split
from ..data.statistics import SplitStatistics
from ..data.tiles import Grid

_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


@dataclass
class ScaleSummary:
    object_pixels: dict[str, float]  # quantiles of the root of a box's area
    largest_image: list[int]  # width and height
    scale: float  # of that image
    seen_pixels: float  # the median object, as the model sees it
    tile: int
    overlap: int
    tiles: int  # of that image
    has_deep_pixels: bool
    pixel_range: Range | None

    @classmethod
    def of(cls, train: Split) -> "ScaleSummary":
        data = SplitStatistics.of(train, Levels())
        view = rules.default_view(data, on_cpu=True)
        scale = rules.choose_scale(data, view.side, view.wanted)
        tile = rules.choose_tile(data, scale, view.side, view.most_sides)
        overlap = rules.choose_overlap(data, scale, view.side, tile)
        largest = data.image_sizes.prod(1).argmax()
        size, factor = data.image_sizes[largest], scale.factors(data, view.side)[largest]
        sizes = np.quantile(data.object_pixels, list(_QUANTILES.values())).round(1).tolist()
        return cls(
            dict(zip(_QUANTILES, sizes, strict=True)),
            size[::-1].tolist(),
            round(float(factor), 3),
            round(float(np.median(scale.object_pixels(data, view.side))), 1),
            tile,
            overlap,
            len(Grid((size * factor).round().clip(min=1), tile, overlap)),
            bool(data.extents),
            shared_range(data.extents),
        )

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} {value:.0f}" for name, value in self.object_pixels.items())
        width, height = self.largest_image
        tiles = f"in {self.tiles:,} tiles of up to {self.tile} px that overlap by {self.overlap}"
        lines = [
            f"Training objects, in pixels across: {sizes}.",
            f"On a CPU, the default model sees the median one at {self.seen_pixels:.0f} px, and "
            f"the largest image, {width} x {height}, at a scale of {self.scale:g} and "
            f"{'whole' if self.tiles == 1 else tiles}.",
        ]
        if self.pixel_range:
            low, high = self.pixel_range
            lines.append(f"Pixel values from {low:g} to {high:g} become 0 to 255.")
        elif self.has_deep_pixels:
            lines.append("Each image's pixel values are scaled by a range of its own.")
        return "\n".join(lines)
