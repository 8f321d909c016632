"""What the plan may know of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .decoding import SUFFIXES
from .images import extent_of
from .keypoints import Skeleton
from .levels import Extent, Levels
from .records import Split

# The values of this many images stand for those of all.
_MEASURED_IMAGES = 48


@dataclass(frozen=True)
class SplitStatistics:
    image_sizes: np.ndarray  # (I, 2) height and width
    object_pixels: np.ndarray  # (O,) the root of each box's area
    owners: np.ndarray  # (O,) the image of each object
    has_masks: bool
    is_benchmark: bool
    extents: Sequence[Extent] = ()  # of some of the images that do not have 8 bits
    labels: np.ndarray | None = None  # (O,) the class of each object
    has_rle: bool = False
    skeleton: Skeleton = Skeleton()  # empty if no keypoint is labelled

    @classmethod
    def of(cls, split: Split, levels: Levels | None = None) -> "SplitStatistics":
        """With ``levels``, some images are read for their extents."""
        across = np.sqrt((split.boxes[:, 2:] - split.boxes[:, :2]).prod(1))
        across = across.clip(min=0.1)  # A benchmark's boxes are not cleaned, and some have no size.
        return cls(
            split.sizes,
            across[split.trainable],
            split.owners[split.trainable],
            split.has_masks,
            bool(split.benchmark),
            _extents(split.files, levels) if levels else (),
            split.labels[split.trainable],
            bool((split.masks.are_rle & split.trainable).any()),
            split.skeleton if split.keypoint_counts.any() else Skeleton(),
        )

    @property
    def images(self) -> int:
        return len(self.image_sizes)

    @property
    def image_sides(self) -> np.ndarray:
        """(I,) the longer side of each image."""
        return self.image_sizes.max(1)

    @property
    def object_sizes(self) -> np.ndarray:
        """(O,) as shares of their images' longer sides."""
        return self.object_pixels / self.image_sides[self.owners]


def _extents(files: list[str], levels: Levels) -> list[Extent]:
    if not levels.bands:  # Otherwise a JPEG is read too, to refuse bands that it lacks.
        files = [file for file in files if not file.lower().endswith(SUFFIXES["JPEG"])]
    chosen = np.linspace(0, len(files), min(len(files), _MEASURED_IMAGES), False, dtype=int)
    extents = [extent_of(files[index], levels) for index in chosen]
    return [extent for extent in extents if extent is not None]


@dataclass(frozen=True)
class Statistics:
    classes: Sequence[str]
    category_ids: Sequence[int | str]
    train: SplitStatistics | None  # None when only scoring
    scored: SplitStatistics | None  # of the first test split with labels
    # NUM_CLASSES and IGNORE_VALUE of the training data's semantic labels, as far as it says.
    stuff: dict[str, int] = field(default_factory=dict)
