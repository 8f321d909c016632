"""COCO JSON: the standard layout, a file in each split's folder, or a single file."""

import mmap
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Raw, Struct

from ...utils.errors import UserError
from ...utils.files import MAX_JSON_BYTES
from ..keypoints import Skeleton, shared_skeleton
from ..raw import RawSplit, class_name
from ..records import Kind, Problem
from . import shapes
from .finding import Finders, ImageFinder
from .layout import Layout
from .listing import Listing, fold, folder_of, head, name_of
from .split_names import split_in
from .splitting import by_file
from .values import is_set, number, pixel_size, read_labels_json

_NO_BOX = (np.nan,) * 4
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "labels_", "image_info")


class _Image(Struct, gc=False):
    id: int | str
    file_name: str = ""
    height: float | None = None
    width: float | None = None


class _Attributes(Struct, gc=False):
    """CVAT's. It writes `occluded` for every shape."""

    occluded: Any = None
    rotation: Any = None
    difficult: Any = None


class _Annotation(Struct, gc=False):
    image_id: int | str
    category_id: int | str
    id: Any = None
    bbox: tuple[float | None, ...] | None = None
    segmentation: Raw = Raw()
    keypoints: Any = None
    area: float | None = None
    iscrowd: bool | float | str | None = None
    attributes: _Attributes | list[Any] | str | None = None


class _Category(Struct):
    id: int | str
    name: str | int | None
    keypoints: Any = None
    skeleton: Any = None


class _File(Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


def find(listing: Listing) -> Layout | None:
    files = list(filter(is_label_file, listing.of(".json")))
    layout = Layout(is_sure=bool(_usual_places(listing, files)))
    others = set(_usual_places(listing, listing.of(".json"))) - set(files)
    files = sorted([*files, *filter(_is_damaged, others)])
    if not files:
        return None
    has_objects = {folder_of(f) for f in files if not fold(name_of(f)).startswith(_OTHER_TASKS)}
    beside = [f for f in files if folder_of(f) in has_objects]
    other_tasks = [f for f in beside if fold(name_of(f)).startswith(_OTHER_TASKS)]
    if any(fold(name_of(file)).startswith("instances") for file in files):
        layout.leave_out(other_tasks, "label file", "for another of COCO's tasks", harmless=True)
    finders = Finders(listing)
    files = [file for file in files if file not in layout.left_out]
    return by_file(listing, layout, files, lambda file: _read(Path(file), finders(file)))


def _usual_places(listing: Listing, files: list[str]) -> list[str]:
    folders = ((file, listing.parts(folder_of(file))) for file in files)
    return [f for f, parts in folders if [fold(p) for p in parts[1:]] in ([], ["annotations"])]


def is_label_file(file: str) -> bool:
    start = head(file).lstrip()
    if not start.startswith(b"{"):
        return False
    if _has_cocos_keys(start):
        return True
    if not os.path.getsize(file) <= MAX_JSON_BYTES or b'"shapes"' in start:
        return False
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as text:
        return _has_cocos_keys(text)


def _has_cocos_keys(text: Any) -> bool:
    if not re.search(rb'"(images|annotations)"\s*:\s*\[', text):
        return False
    return bool(re.search(rb'"(categories|category_id)"\s*:', text))


def _is_damaged(file: str) -> bool:
    """A broken file with a label file's name is reported, not passed over."""
    name = f"{name_of(folder_of(file))}/{name_of(file)}"
    if not (re.search("annotation|instances|coco", name, re.IGNORECASE) or split_in(name_of(file))):
        return False
    start = head(file).lstrip()
    if start.startswith(b"[") or b'"shapes"' in start:
        return False
    with suppress(UserError):
        read_labels_json(Path(file), Raw)
        return bool(re.search(rb'"images"\s*:\s*\[\s*\{', start) and b'"file_name"' in start)
    return True


def read(path: Path, image_folders: list[Path]) -> RawSplit:
    return _read(path, ImageFinder([*image_folders, path.parent]))


def _read(path: Path, locate: Callable[[str], str]) -> RawSplit:
    data: _File = read_labels_json(path, _File)
    annotations = data.annotations or []
    category_ids, label_of = _categories(path, data.categories, annotations)
    raw, source = RawSplit(category_ids, labelled=data.annotations is not None), str(path)
    for image in data.images:
        size = pixel_size(image.height, image.width)
        raw.add_image(locate(image.file_name), image.id, source, size)

    index_of = {str(image_id): i for i, image_id in enumerate(raw.image_ids)}
    boxes = []
    for position, a in enumerate(annotations):
        owner, label = index_of.get(str(a.image_id)), label_of.get(str(a.category_id))
        box = a.bbox or _NO_BOX
        if owner is None or label is None or len(box) != 4:
            raw.problems.append(_fault(source, position, a, owner, label))
            continue
        if a.keypoints:
            raw.keypoints[len(raw.owners)] = _from_pixel_numbers(a.keypoints)
        raw.owners.append(owner)
        raw.labels.append(label)
        raw.kinds.append(Kind.CROWD if a.iscrowd and is_set(a.iscrowd) else Kind.OBJECT)
        raw.areas.append(np.nan if a.area is None else a.area)
        raw.masks.append(a.segmentation)
        raw.records.append(position)
        boxes.append(box)
    raw.skeleton = shared_skeleton(map(_skeleton, data.categories))
    raw.boxes = np.array(boxes, np.float64).reshape(-1, 4)
    raw.boxes[:, 2:] += raw.boxes[:, :2]
    raw.describe = lambda position: _describe(position, annotations[position])
    _apply_attributes(raw, source, [annotations[position].attributes for position in raw.records])
    return raw


def _from_pixel_numbers(values: Any) -> Any:
    """What is not a list of points is left for cleaning to report."""
    with suppress(TypeError, ValueError):
        return np.array(values, np.float64).reshape(-1, 3) + [0.5, 0.5, 0]
    return values


def _skeleton(category: _Category) -> Skeleton:
    names = category.keypoints if isinstance(category.keypoints, list) else []
    try:
        limbs = [(int(a) - 1, int(b) - 1) for a, b in category.skeleton or []]
    except (TypeError, ValueError):  # They serve only for drawing.
        limbs = []
    return Skeleton.named(names, limbs)


def _apply_attributes(raw: RawSplit, source: str, attributes: list[Any]) -> None:
    """CVAT writes each painted mask as a crowd, and a turned box as it was before turning."""
    painted = turned = 0
    for i, own in enumerate(attributes):
        if not isinstance(own, _Attributes):
            continue
        mask = bytes(raw.masks[i]).translate(None, b"[] \t\r\n")
        if raw.kinds[i] == Kind.CROWD and own.occluded is not None and mask.startswith(b"{"):
            raw.kinds[i] = Kind.OBJECT
            painted += 1
        if raw.kinds[i] == Kind.OBJECT and is_set(own.difficult):
            raw.kinds[i] = Kind.DIFFICULT
        if own.rotation and mask in (b"", b"null"):
            degrees = number(own.rotation, f"{source}: {raw.describe(raw.records[i])}: rotation")
            raw.boxes[i], raw.areas[i] = shapes.rectangle(raw.boxes[i], degrees).box, np.nan
            turned += bool(degrees)
    if painted:
        message = f"CVAT wrote {painted:,} painted masks with iscrowd 1; they are read as objects"
        raw.problems.append(Problem(source, "", message))
    shapes.report_turned(raw, source, turned)


def _categories(
    path: Path, categories: list[_Category], annotations: list[_Annotation]
) -> tuple[dict[str, int | str], dict[str, int]]:
    """The id of each class name, and the label of each id. Ids that share a name are one class."""
    names: dict[str, str] = {}
    for category in categories:
        name = class_name("" if category.name is None else category.name)
        if names.setdefault(str(category.id), name) != name:
            raise UserError(f"{path}: two categories have the id {category.id}")
    shared = len(set(names.values())) < len(names)
    uses = Counter(str(a.category_id) for a in annotations) if shared else Counter()
    ids: dict[str, int | str] = {}
    for category in sorted(categories, key=lambda c: (len(str(c.id)), str(c.id))):
        name = names[str(category.id)]
        if name not in ids or uses[str(category.id)] > uses[str(ids[name])]:
            ids[name] = category.id
    labels = {name: i for i, name in enumerate(ids)}
    return ids, {key: labels[name] for key, name in names.items()}


def _describe(position: int, annotation: _Annotation) -> str:
    return f"annotations[{position}] (id {annotation.id}, image {annotation.image_id})"


def _fault(
    source: str, position: int, a: _Annotation, owner: int | None, label: int | None
) -> Problem:
    record = _describe(position, a)
    if owner is None:
        return Problem(source, record, "its image is not in 'images'; object dropped")
    if label is None:
        return Problem(source, record, f"category {a.category_id} is not in 'categories'", "error")
    return Problem(source, record, "bbox must be [x, y, width, height]", "error")
