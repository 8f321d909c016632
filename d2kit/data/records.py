"""The cleaned records that training and scoring both read.

Records are held as a few arrays, not as a dict for each image, so that loader workers share
them without copying.

Shapes: I images, O objects, K keypoints.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from ..utils.errors import UserError
from .keypoints import Skeleton, shared_skeleton, widened


class Kind(IntEnum):
    OBJECT = 0
    DIFFICULT = 1  # trained on; scored neither for nor against
    CROWD = 2  # not trained on; detections of its class inside it are not scored
    IGNORE = 3  # blanked in training; no detection inside it is scored; its class is unused


@dataclass(frozen=True)
class Problem:
    """An "error" stops training and scoring. A "warning" says how a record was repaired."""

    file: str
    record: str
    message: str
    severity: str = "warning"

    @classmethod
    def of(cls, file: Path | str, error: UserError, record: str = "") -> "Problem":
        return cls(str(file), record, str(error).removeprefix(f"{file}: "), "error")

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.file, self.record, self.message)))


class Blobs:
    """Byte strings in one buffer."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.data = b"".join(items)
        self.offsets = np.zeros(len(items) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, items), np.int64, len(items)), out=self.offsets[1:])

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[bytes]:
        return (self[i] for i in range(len(self.offsets) - 1))

    @property
    def present(self) -> np.ndarray:
        return np.diff(self.offsets) > 0

    @property
    def are_rle(self) -> np.ndarray:
        """Which are JSON objects, as RLE is, and not lists of polygons."""
        found = self.present
        found[found] = np.frombuffer(self.data, np.uint8)[self.offsets[:-1][found]] == ord("{")
        return found


@dataclass
class Split:
    """Images and their objects. Objects are ordered by image."""

    files: list[str]
    image_ids: list[int | str]
    sizes: np.ndarray  # (I, 2) upright height and width
    offsets: np.ndarray  # (I + 1,) where each image's objects start
    boxes: np.ndarray  # (O, 4) XYXY in pixels
    labels: np.ndarray  # (O,) indices into `classes`
    kinds: np.ndarray  # (O,) of Kind
    areas: np.ndarray  # (O,)
    masks: Blobs  # each object's COCO segmentation as JSON, or empty
    classes: list[str]
    category_ids: dict[str, int | str]  # the source's own id for each class that it lists
    labelled: bool = True
    benchmark: str = ""  # for a standard name: "coco", "voc2007", "voc2012", "wad", "lvis"...
    problems: list[Problem] = field(default_factory=list)
    has_rotated_boxes: bool = False  # in a registered dataset; `boxes` then holds their bounds
    skeleton: Skeleton = Skeleton()
    keypoints: np.ndarray = field(default_factory=lambda: np.empty(0))  # (O, K, 3)

    def __post_init__(self) -> None:
        if not self.skeleton:
            self.keypoints = np.zeros((len(self.boxes), 0, 3))

    def __len__(self) -> int:
        return len(self.files)

    def objects(self, index: int) -> np.ndarray:
        return np.arange(self.offsets[index], self.offsets[index + 1])

    @property
    def owners(self) -> np.ndarray:
        """(O,) the image of each object."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def trainable(self) -> np.ndarray:
        return self.kinds <= Kind.DIFFICULT

    @property
    def counts(self) -> np.ndarray:
        """(I,) training targets in each image."""
        return np.bincount(self.owners[self.trainable], minlength=len(self))

    @property
    def has_masks(self) -> bool:
        return bool((self.masks.present & self.trainable).any())

    @property
    def keypoint_counts(self) -> np.ndarray:
        """(O,) labelled keypoints of each training target."""
        return (self.keypoints[..., 2] > 0).sum(1) * self.trainable

    def digest(self) -> str:
        """Changes with the labels and the images' names and lengths, but not when they move."""
        images = [(os.path.basename(file), os.path.getsize(file)) for file in self.files]
        digest = hashlib.sha256(ascii([images, self.classes]).encode())
        for column in (self.sizes, self.offsets, self.boxes, self.labels, self.kinds):
            digest.update(np.ascontiguousarray(column))
        digest.update(self.masks.data + self.keypoints.tobytes())
        return digest.hexdigest()[:16]

    def untrainable(self) -> str:
        """Why there is nothing to learn from; empty if there is."""
        if self.trainable.any():
            return ""
        crowds = "every object is a crowd, and crowds are not training targets"
        return crowds if len(self.kinds) else "there is no object to train on"

    def subset(self, images: Iterable[int]) -> "Split":
        chosen = np.array(sorted(images), np.int64)
        objects = np.flatnonzero(np.isin(self.owners, chosen))
        return replace(
            self,
            files=[self.files[i] for i in chosen],
            image_ids=[self.image_ids[i] for i in chosen],
            sizes=self.sizes[chosen],
            offsets=np.concatenate([[0], np.diff(self.offsets)[chosen].cumsum()]),
            boxes=self.boxes[objects],
            labels=self.labels[objects],
            kinds=self.kinds[objects],
            areas=self.areas[objects],
            keypoints=self.keypoints[objects],
            masks=Blobs([self.masks[i] for i in objects.tolist()]),
        )

    def with_classes(self, classes: list[str]) -> "Split":
        """The same records, numbered by ``classes``, which must hold every class in use."""
        index = {name: i for i, name in enumerate(classes)}
        lookup = np.array([index.get(name, -1) for name in self.classes] + [0], np.int64)
        labels = lookup[np.where(self.kinds == Kind.IGNORE, -1, self.labels)]
        if (labels < 0).any():
            unknown = sorted({self.classes[i] for i in self.labels[labels < 0]})
            raise UserError(
                f"The data has objects of the classes {unknown}, but the model knows {classes}. "
                "Use the data that the model was trained for, or train on this data."
            )
        return replace(self, labels=labels, classes=list(classes))

    def raise_errors(self) -> None:
        raise_errors(self.problems)


def raise_errors(problems: Iterable[Problem]) -> None:
    errors = [p for p in problems if p.severity == "error"]
    if errors:
        more = f"\n... and {len(errors) - 5} more, which `d2kit check` lists."
        raise UserError("\n".join(map(str, errors[:5])) + (more if len(errors) > 5 else ""))


def unify[Key](splits: dict[Key, Split]) -> dict[Key, Split]:
    """Number the classes of all splits alike, by name, in order of first appearance."""
    classes = list(dict.fromkeys(name for split in splits.values() for name in split.classes))
    return {name: split.with_classes(classes) for name, split in splits.items()}


def merged_category_ids(sources: Iterable[dict[str, int | str]]) -> dict[str, int | str]:
    """One id for each class: the first source's, or a later one's if it is free."""
    ids: dict[str, int | str] = {}
    for source in sources:
        for name, wanted in source.items():
            if name not in ids:
                numbers = [i for i in ids.values() if isinstance(i, int)]
                ids[name] = wanted if wanted not in ids.values() else max(numbers, default=0) + 1
    return ids


def category_ids(splits: Sequence[Split]) -> list[int | str]:
    """The id of each class of unified splits."""
    ids = merged_category_ids(split.category_ids for split in splits)
    return [ids[name] for name in splits[0].classes]


def distinct_ids(sources: Sequence[Sequence[int | str]]) -> list[int | str]:
    """The image ids of all sources. If two share one, each id starts with its source's number."""
    ids = [image_id for source in sources for image_id in source]
    if len(set(map(str, ids))) == sum(len(set(map(str, source))) for source in sources):
        return ids
    return [f"{n}/{image_id}" for n, source in enumerate(sources, 1) for image_id in source]


def concatenate(splits: Sequence[Split]) -> Split:
    """Join unified splits."""
    if len(splits) == 1:
        return splits[0]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(s, name) for s in splits])
        for name in ("sizes", "boxes", "labels", "kinds", "areas")
    }
    skeleton = shared_skeleton(s.skeleton for s in splits)
    return replace(
        splits[0],
        skeleton=skeleton,
        keypoints=np.concatenate([widened(s.keypoints, len(skeleton)) for s in splits]),
        files=[f for s in splits for f in s.files],
        image_ids=distinct_ids([s.image_ids for s in splits]),
        offsets=np.concatenate([[0], *(np.diff(s.offsets) for s in splits)]).cumsum(),
        masks=Blobs([mask for s in splits for mask in s.masks]),
        category_ids=merged_category_ids(s.category_ids for s in splits),
        problems=[p for s in splits for p in s.problems],
        **columns,
    )
