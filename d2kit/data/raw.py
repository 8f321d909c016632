"""What a reader found, before it is cleaned."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .images import Probe
from .keypoints import Skeleton, shared_skeleton
from .records import Kind, Problem, distinct_ids, merged_category_ids

DEFAULT_CLASS = "object"  # where the labels name none
_OF_IMAGES = ("files", "image_ids", "recorded_sizes", "sources", "subsets")
_OF_OBJECTS = ("labels", "boxes", "kinds", "areas", "masks", "records")


def class_name(name: object) -> str:
    """Names that look alike are one class, whatever their spaces or their form of accents."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


@dataclass
class RawSplit:
    """What a reader found, as one list for each property of the images and of the objects."""

    category_ids: dict[str, int | str] = field(default_factory=dict)  # in the order of `labels`
    files: list[str] = field(default_factory=list)
    image_ids: list[int | str] = field(default_factory=list)
    recorded_sizes: list[tuple[int, int]] = field(default_factory=list)  # 0 where unknown
    sources: list[str] = field(default_factory=list)  # each image's annotation file
    subsets: list[str] = field(default_factory=list)  # what the source calls its split, or ""
    more_sources: dict[str, list[str]] = field(default_factory=dict)  # by image, if it has several
    ids_are_paths: bool = False  # :meth:`part` then shortens them as far as they stay distinct
    probes: list[Probe] | None = None  # if the reader has looked at the images already

    owners: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    boxes: Any = field(default_factory=list)  # XYXY; NaN takes the mask's bounds
    kinds: list[int] = field(default_factory=list)
    areas: list[float] = field(default_factory=list)  # NaN where unknown
    masks: list[Any] = field(default_factory=list)  # JSON bytes, or empty
    records: list[Any] = field(default_factory=list)  # how the source names each object
    describe: Callable[[Any], str] = str
    keypoints: dict[int, Any] = field(default_factory=dict)  # of some objects: x, y, mark, x...
    skeleton: Skeleton = Skeleton()

    labelled: bool = True
    masks_trusted: bool = False
    has_rotated_boxes: bool = False  # in a registered dataset; `boxes` then holds their bounds
    problems: list[Problem] = field(default_factory=list)
    _labels: dict[str, int] = field(default_factory=dict, init=False)

    def add_image(
        self,
        file: object,
        image_id: int | str,
        source: object,
        size: tuple[int, int] = (0, 0),
        subset: str = "",
    ) -> None:
        self.files.append(str(file))
        self.image_ids.append(image_id)
        self.sources.append(str(source))
        self.recorded_sizes.append(size)
        self.subsets.append(subset)

    def label_of(self, name: object) -> int:
        """The label of a class, which is added if it is new."""
        name = class_name(name)
        if len(self._labels) != len(self.category_ids):
            self._labels = {known: i for i, known in enumerate(self.category_ids)}
        self.category_ids.setdefault(name, len(self.category_ids) + 1)
        return self._labels.setdefault(name, len(self._labels))

    def add_object(
        self,
        record: str,
        label: int,
        box: Any,
        kind: Kind = Kind.OBJECT,
        mask: bytes = b"",
        area: float = np.nan,
    ) -> None:
        """Add an object to the last image."""
        self.owners.append(len(self.files) - 1)
        self.records.append(record)
        self.labels.append(label)
        self.boxes.append(box)
        self.kinds.append(kind)
        self.masks.append(mask)
        self.areas.append(area)

    def report(self, index: int, message: str) -> None:
        source = self.sources[self.owners[index]]
        self.problems.append(Problem(source, self.describe(self.records[index]), message))

    def renumber(self, category_ids: dict[str, int | str]) -> None:
        """Take these classes, which include its own."""
        labels = {name: i for i, name in enumerate(category_ids)}
        lookup = [labels[name] for name in self.category_ids]
        self.labels = [lookup[label] for label in self.labels]
        self.category_ids, self._labels = dict(category_ids), labels

    def part(self, images: Iterable[int]) -> "RawSplit":
        """A copy with these images, and without the problems of the others' own label files."""
        position = {image: i for i, image in enumerate(images)}
        objects = [j for j, owner in enumerate(self.owners) if owner in position]
        columns: dict[str, Any] = {"owners": [position[self.owners[j]] for j in objects]}
        for names, chosen in ((_OF_IMAGES, list(position)), (_OF_OBJECTS, objects)):
            for name in names:
                column = getattr(self, name)
                is_array = isinstance(column, np.ndarray)
                columns[name] = column[chosen] if is_array else [column[i] for i in chosen]
        pairs = ((new, self.keypoints.get(old)) for new, old in enumerate(objects))
        columns["keypoints"] = {new: points for new, points in pairs if points is not None}
        if self.ids_are_paths:
            columns["image_ids"] = _short_ids(columns["image_ids"])
        others = set(self.sources) - set(columns["sources"])
        problems = [problem for problem in self.problems if problem.file not in others]
        return replace(self, **columns, problems=problems, ids_are_paths=False)


def _short_ids(paths: list[str]) -> list[str]:
    """The stems; or if two are alike, the paths below the folder that holds them all."""
    bare = [os.path.splitext(path)[0] for path in paths]
    stems = [path.rpartition("/")[2] for path in bare]
    if len(set(stems)) == len(stems):
        return stems
    start = os.path.commonprefix(paths).rfind("/") + 1
    return [path[start:] for path in (bare if len(set(bare)) == len(bare) else paths)]


def number_classes(raws: Sequence[RawSplit]) -> None:
    """For formats without ids: number the classes of all files from 1, by the alphabet."""
    names = sorted({name for raw in raws for name in raw.category_ids})
    for raw in raws:
        raw.renumber({name: i for i, name in enumerate(names, 1)})


def join(raws: Sequence[RawSplit]) -> RawSplit:
    """The label files of one split as one. Classes are merged by name."""
    if len(raws) == 1 and not raws[0].ids_are_paths:
        return raws[0]
    whole = RawSplit(merged_category_ids([raw.category_ids for raw in raws]))
    for raw in raws:
        own = replace(raw, records=list(map(raw.describe, raw.records)))
        own.renumber(whole.category_ids)
        whole.keypoints |= {j + len(whole.owners): points for j, points in raw.keypoints.items()}
        whole.owners += [owner + len(whole.files) for owner in raw.owners]
        for name in (*_OF_IMAGES, *_OF_OBJECTS, "problems"):
            getattr(whole, name).extend(getattr(own, name))
    whole.skeleton = shared_skeleton(raw.skeleton for raw in raws)
    whole.labelled = any(raw.labelled for raw in raws)
    if raws[0].ids_are_paths:
        whole.image_ids = list(_short_ids(whole.files))
    else:
        whole.image_ids = distinct_ids([raw.image_ids for raw in raws])
    return whole
