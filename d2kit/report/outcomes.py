"""What became of each detection and each object of a split, for boxes at IoU 0.5.

Shapes: I images, O objects, D detections, C classes.
"""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Self

import numpy as np

from ..data.records import Kind, Split
from ..evaluation.matching import match_image
from ..evaluation.scoring import Result
from ..ops.neighbours import xyxy

MATCHING_IOU = 0.5


@dataclass
class Detections:
    """Ordered by image, and in each image by falling score."""

    owners: np.ndarray  # (D,) the image of each
    boxes: np.ndarray  # (D, 4) XYWH
    labels: np.ndarray  # (D,)
    scores: np.ndarray  # (D,)

    @classmethod
    def of(cls, results: list[Result]) -> Self:
        found = cls(
            np.array([r["image_id"] for r in results], int),
            np.array([r["bbox"] for r in results], float).reshape(-1, 4),
            np.array([r["category_id"] for r in results], int),
            np.array([r["score"] for r in results], float),
        )
        return found[np.lexsort((-found.scores, found.owners))]

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @property
    def corners(self) -> np.ndarray:
        return xyxy(self.boxes)

    def span(self, image: int) -> slice:
        return slice(*np.searchsorted(self.owners, [image, image + 1]).tolist())


def match(split: Split, found: Detections, across_classes: bool) -> tuple[Detections, np.ndarray]:
    """The detections that are scored, and the object that each claims, or -1.

    One that claims a crowd, a difficult object or an ignored region is not scored.
    """
    claimed = np.full(len(found.owners), -1)
    for image in np.unique(found.owners).tolist():
        own = found.span(image)
        claimed[own] = match_image(
            split, image, found.boxes[own], found.labels[own], MATCHING_IOU, across_classes
        )
    scored = np.append(split.kinds, Kind.OBJECT)[claimed] == Kind.OBJECT
    return found[scored], claimed[scored]


def object_counts(split: Split) -> np.ndarray:
    """(C,) the objects that are scored."""
    return np.bincount(split.labels[split.kinds == Kind.OBJECT], minlength=len(split.classes))


class Verdict(IntEnum):
    CORRECT = 0
    MISSED = 1
    FALSE_ALARM = 2
    WRONG_CLASS = 3


class Outcomes:
    """The detections from a threshold up, each with its verdict, and the objects they miss."""

    def __init__(self, split: Split, found: Detections, threshold: float) -> None:
        self.split = split
        self.found, self.claimed = match(split, found[found.scores >= threshold], True)
        # (D,) the class of the claimed object, or C for the background.
        self.true_labels = np.append(split.labels, len(split.classes))[self.claimed]
        self.verdicts = np.select(
            [self.claimed < 0, self.true_labels != self.found.labels],
            [Verdict.FALSE_ALARM, Verdict.WRONG_CLASS],
            Verdict.CORRECT,
        )
        self.is_missed = split.kinds == Kind.OBJECT  # (O,)
        self.is_missed[self.claimed[self.claimed >= 0]] = False

    def confusion(self) -> np.ndarray:
        """(C + 1, C + 1) counts by true and predicted class, the last being the background."""
        matrix = np.zeros((len(self.split.classes) + 1,) * 2, int)
        np.add.at(matrix, (self.true_labels, self.found.labels), 1)
        np.add.at(matrix[:, -1], self.split.labels[self.is_missed], 1)
        return matrix

    def by_image(self) -> np.ndarray:
        """(I, 4) how often each :class:`Verdict` is given."""
        counts = np.zeros((len(self.split), len(Verdict)), int)
        np.add.at(counts, (self.found.owners, self.verdicts), 1)
        np.add.at(counts[:, Verdict.MISSED], self.split.owners[self.is_missed], 1)
        return counts
