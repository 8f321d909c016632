"""What a dataset's keypoints are: their names, their mirror images and the limbs between them.

A keypoint is x, y and a mark: 0 is not labelled, 1 is hidden and 2 is visible. As with boxes, the
top left pixel spans 0 to 1. COCO's files count pixels instead, and so are half of one lower.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# A predicted point counts as seen above this score, as in Detectron2's Visualizer.
LIKELY_POINT = 0.05
_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Skeleton:
    names: tuple[str, ...] = ()
    mirrored: tuple[int, ...] = ()  # which point each becomes in a mirror; empty if not known
    limbs: tuple[tuple[int, int], ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def numbered(cls, count: int) -> "Skeleton":
        return cls(tuple(map(str, range(count))))

    @classmethod
    def named(cls, names: Iterable[object], limbs: Iterable[Sequence[int]] = ()) -> "Skeleton":
        """Names such as left_eye and right_eye, or hipL and hipR, say what a mirror exchanges."""
        own = tuple(map(str, names))
        words = [
            [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\w", name)]
            for name in own
        ]
        opposites = [[_SIDES.get(word, word) for word in name] for name in words]
        has_pairs = opposites != words and sorted(opposites) == sorted(words)
        mirrored = tuple(map(words.index, opposites)) if has_pairs else ()
        known = tuple((a, b) for a, b in limbs if min(a, b) >= 0 and max(a, b) < len(own))
        return cls(own, mirrored if len(set(mirrored)) == len(own) else (), known)

    @property
    def has_names(self) -> bool:
        return self.names != Skeleton.numbered(len(self)).names

    def agrees_with(self, other: "Skeleton") -> bool:
        both_named = self.has_names and other.has_names
        return self.names == other.names if both_named else len(self) == len(other)


def shared_skeleton(skeletons: Iterable[Skeleton]) -> Skeleton:
    """One for several sources or classes. If theirs differ, the points are only numbered."""
    known = sorted(filter(None, skeletons), key=lambda skeleton: not skeleton.has_names)
    if not known or not all(map(known[0].agrees_with, known)):
        return Skeleton.numbered(max(map(len, known), default=0))
    mirrors = {skeleton.mirrored for skeleton in known if skeleton.mirrored}
    return replace(known[0], mirrored=mirrors.pop() if len(mirrors) == 1 else ())


def widened(points: np.ndarray, count: int) -> np.ndarray:
    """``points`` (O, K, 3), followed by unlabelled ones up to ``count``."""
    return np.pad(points, ((0, 0), (0, count - points.shape[1]), (0, 0)))


def to_coco(points: np.ndarray) -> dict[str, Any]:
    """The entries of a COCO annotation for one object's points (K, 3)."""
    rows = [(round(x - 0.5, 4), round(y - 0.5, 4), int(mark)) for x, y, mark in points.tolist()]
    values = [value for row in rows for value in (row if row[2] else (0, 0, 0))]
    return {"keypoints": values, "num_keypoints": int((points[:, 2] > 0).sum())}
