"""What the plan may know of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .records import Split


@dataclass(frozen=True)
class SplitStatistics:
    image_sizes: np.ndarray  # (I, 2) height and width
    object_sizes: np.ndarray  # (O,) the root of each box's area, over its image's longer side
    object_pixels: np.ndarray  # (O,) that root itself
    has_masks: bool
    is_benchmark: bool

    @classmethod
    def of(cls, split: Split) -> "SplitStatistics":
        across = np.sqrt((split.boxes[:, 2:] - split.boxes[:, :2]).prod(1))
        across = across.clip(min=0.1)  # A benchmark's boxes are not cleaned, and some have no size.
        shares = (across / split.sizes.max(1)[split.owners])[split.trainable]
        return cls(
            split.sizes, shares, across[split.trainable], split.has_masks, bool(split.benchmark)
        )

    @property
    def images(self) -> int:
        return len(self.image_sizes)


@dataclass(frozen=True)
class Statistics:
    classes: Sequence[str]
    category_ids: Sequence[int | str]
    train: SplitStatistics | None  # None when only scoring
    scored: SplitStatistics | None  # of the first test split with labels
    detection_limit: int  # the most detections an image that scoring any split counts
