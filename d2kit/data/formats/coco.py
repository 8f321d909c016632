"""COCO JSON: the standard layout, a file in each split's folder, or a single file."""

import mmap
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Raw, Struct

from ...utils.errors import UserError
from ...utils.files import MAX_JSON_BYTES, read_json
from ..cleaning import RawSplit, class_name
from ..records import Kind, Problem
from .layout import ImageFinder, Readers, split_of

_NO_BOX = (np.nan,) * 4


class _Image(Struct, gc=False):
    id: int | str
    file_name: str = ""
    height: float | None = None
    width: float | None = None


class _Annotation(Struct, gc=False):
    image_id: int | str
    category_id: int | str
    id: int | str | None = None
    bbox: tuple[float, ...] | None = None
    segmentation: Raw = Raw()
    area: float | None = None
    iscrowd: bool | None = None


class _Category(Struct):
    id: int | str
    name: str | int


class _File(Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | None = None


def find(path: Path) -> Readers:
    if path.is_file():
        if path.suffix.lower() != ".json":
            return {}
        return {"train": partial(read, path, _image_folders(path, path.parent.parent))}
    patterns = ("*.json", "*/*.json", "*/annotations/*.json")
    files = [f for p in patterns for f in sorted(path.glob(p, case_sensitive=False))]
    files = [f for f in files if _may_be_coco(f, f.relative_to(path))]
    files = [f for f in files if f.name.startswith("instances")] or files

    by_split: dict[str | None, list[Path]] = {}
    for file in files:
        by_split.setdefault(split_of(file.relative_to(path)), []).append(file)
    # Beside named splits, a file of everything is not a split.
    whole = by_split.pop("trainval", None) or by_split.pop(None, None)
    by_split.pop(None, None)
    if whole and "train" not in by_split:
        by_split["train"] = whole
    for name, candidates in by_split.items():
        if len(candidates) > 1:
            raise UserError(
                f"{path}: {candidates[0].name} and {candidates[1].name} could both be the {name} "
                "split. Name each file or its folder train, val or test, or give one file's path."
            )
    return {
        str(name): partial(read, file, _image_folders(file, path))
        for name, (file,) in by_split.items()
    }


def _may_be_coco(file: Path, relative: Path) -> bool:
    """True for a damaged file too, so that it is reported, not passed over."""
    if any(part.startswith((".", "__MACOSX")) for part in relative.parts):
        return False
    expected = re.search("annotation|instances|coco", relative.as_posix(), re.IGNORECASE)
    if not 0 < file.stat().st_size <= MAX_JSON_BYTES:
        return bool(expected or split_of(relative))
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as text:
        if text[:64].lstrip().startswith(b"["):
            return False
        listed = re.search(rb'"(images|annotations)"\s*:\s*\[', text)
        return bool(listed or expected or split_of(Path(file.stem)))


def _image_folders(file: Path, root: Path) -> list[Path]:
    name = file.stem.removeprefix("instances_")
    split = split_of(Path(file.parent.name, file.name))
    names = [name, *([split, "valid"] if split == "val" else [split] if split else [])]
    home = file.parent.parent if file.parent.name.lower() == "annotations" else file.parent
    patterns = ("{}", "images/{}", "{}/images")
    named = [home / pattern.format(n) for n in names for pattern in patterns]
    return [
        *named,
        home,
        home / "images",
        home / "data",
        home / "JPEGImages",
        root,
        root / "images",
    ]


def read(path: Path, image_folders: list[Path]) -> RawSplit:
    data: _File = read_json(path, _File)
    annotations = data.annotations or []
    category_ids, label_of = _categories(path, data.categories, annotations)
    raw = RawSplit(category_ids, labelled=data.annotations is not None)
    locate, source = ImageFinder([*image_folders, path.parent]), str(path)
    for image in data.images:
        size = (int(image.height or 0), int(image.width or 0))
        raw.add_image(locate(image.file_name), image.id, source, size)

    index_of = {str(image_id): i for i, image_id in enumerate(raw.image_ids)}
    boxes = []
    for position, a in enumerate(annotations):
        owner, label = index_of.get(str(a.image_id)), label_of.get(str(a.category_id))
        box = a.bbox or _NO_BOX
        if owner is None or label is None or len(box) != 4:
            raw.problems.append(_fault(source, position, a, owner, label))
            continue
        raw.owners.append(owner)
        raw.labels.append(label)
        raw.kinds.append(Kind.CROWD if a.iscrowd else Kind.OBJECT)
        raw.areas.append(np.nan if a.area is None else a.area)
        raw.masks.append(a.segmentation)
        raw.records.append(position)
        boxes.append(box)
    raw.boxes = np.array(boxes, np.float64).reshape(-1, 4)
    raw.boxes[:, 2:] += raw.boxes[:, :2]
    raw.describe = lambda position: _describe(position, annotations[position])
    return raw


def _categories(
    path: Path, categories: list[_Category], annotations: list[_Annotation]
) -> tuple[dict[str, int | str], dict[str, int]]:
    """The id of each class name, and the label of each id. Ids that share a name are one class."""
    names: dict[str, str] = {}
    for category in categories:
        if names.setdefault(str(category.id), class_name(category.name)) != class_name(
            category.name
        ):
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
