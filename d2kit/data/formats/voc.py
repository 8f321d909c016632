"""Pascal VOC XML: the devkit's layout, or XML files beside or parallel to their images."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ...utils.errors import UserError
from ...utils.files import read_bytes, read_text
from ..cleaning import RawSplit, class_name
from ..images import IMAGE_SUFFIXES, list_files
from ..records import Kind, Problem
from .layout import Readers, fold, split_of

CLASSES = [
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]


class _Annotation(NamedTuple):
    file_name: str
    size: tuple[int, int]
    objects: list[tuple[str, list[float], Kind]]


def find(path: Path) -> Readers:
    xml_files = list_files(path, frozenset({".xml"})) if path.is_dir() else []
    if not xml_files:
        return {}
    homes = {f.parent.parent for f in xml_files if (f.parent.parent / "ImageSets").is_dir()}
    if len(homes) > 1:
        raise UserError(f"{path} holds several VOC datasets; give one of {sorted(map(str, homes))}")
    members = _listed(homes.pop(), xml_files) if homes else {}
    if not members:
        for file in xml_files:
            members.setdefault(split_of(file.parent.relative_to(path)) or "train", []).append(file)
    if whole := members.pop("trainval", None):
        held_out = set(members.get("val", []))
        members.setdefault("train", [f for f in whole if f not in held_out])

    parse = cache(_try_parse)
    images = _Images(path)

    def read_split(name: str) -> RawSplit:
        # Class ids come from the names in all splits, so that every split has the same ones.
        parsed = [parse(file) for files in members.values() for file in files]
        names = {o[0] for a in parsed if isinstance(a, _Annotation) for o in a.objects}
        raw = _read(members[name], sorted(names), images, parse)
        if name == "train":
            raw.problems += images.without_annotation(xml_files, parse)
        return raw

    return {name: partial(read_split, name) for name in members}


def read_standard(home: Path, split: str) -> RawSplit:
    """A split of VOC2007 or VOC2012, with the benchmark's 20 classes."""
    stems = read_text(home / "ImageSets" / "Main" / f"{split}.txt").split()
    files = [home / "Annotations" / f"{stem}.xml" for stem in stems]
    return _read(files, CLASSES, _Images(home / "JPEGImages"), _try_parse)


def _listed(home: Path, xml_files: list[Path]) -> dict[str, list[Path]]:
    """The splits that the lists in ImageSets give."""
    by_stem = {fold(f.stem): f for f in xml_files}
    members = {}
    for listing in sorted([*home.glob("ImageSets/*.txt"), *home.glob("ImageSets/Main/*.txt")]):
        if listing.stem.isalpha() and (name := split_of(Path(listing.stem))):
            files = []
            for line in filter(None, map(str.strip, read_text(listing).splitlines())):
                entry = Path(line.replace("\\", "/"))
                stem = (
                    entry.stem if entry.suffix.lower() in {".xml", *IMAGE_SUFFIXES} else entry.name
                )
                files.append(by_stem.get(fold(stem), xml_files[0].with_name(f"{stem}.xml")))
            if files:
                members[name] = list(dict.fromkeys(files))
    return members


class _Images:
    """The images under a folder, by stem."""

    def __init__(self, root: Path) -> None:
        self.by_stem = defaultdict(list)
        self._split_of_folder = cache(
            lambda folder: split_of(folder.relative_to(root, walk_up=True))
        )
        for image in list_files(root):
            if not image.parent.name.startswith("Segmentation"):
                self.by_stem[fold(image.stem)].append(image)

    def _split(self, file: Path) -> str | None:
        return self._split_of_folder(file.parent)

    def of(self, xml: Path, file_name: str) -> Path:
        """The image named like the XML file, or else as its <filename>; the nearest if several."""
        recorded = Path(file_name.replace("\\", "/"))
        # An image of the same name in another split's folder is another image.
        others = {"train", "val", "test"} - {self._split(xml)} if self._split(xml) else set()
        named = (
            [i for i in self.by_stem.get(fold(s), []) if self._split(i) not in others]
            for s in (xml.stem, recorded.stem)
        )
        found = next(filter(None, named), [])
        if not found:
            return xml.with_name(recorded.name or f"{xml.stem}.jpg")
        if len(found) == 1:
            return found[0]
        return max(
            found,
            key=lambda image: (
                len(os.path.commonpath([image, xml])),
                image.parent.name in (xml.parent.name, "JPEGImages", "images"),
                fold(image.name) == fold(recorded.name),
            ),
        )

    def without_annotation(
        self, xml_files: list[Path], parse: Callable[[Path], _Annotation | Problem]
    ) -> list[Problem]:
        unmatched = self.by_stem.keys() - {fold(f.stem) for f in xml_files}
        for file in xml_files:
            if fold(file.stem) not in self.by_stem and isinstance(a := parse(file), _Annotation):
                unmatched.discard(fold(self.of(file, a.file_name).stem))
        message = "the image has no XML file, and is left out; a background needs an empty one"
        return [Problem(str(self.by_stem[stem][0]), "", message) for stem in sorted(unmatched)]


def _read(
    files: list[Path],
    classes: list[str],
    images: _Images,
    parse: Callable[[Path], _Annotation | Problem],
) -> RawSplit:
    raw = RawSplit({name: i + 1 for i, name in enumerate(classes)})
    labels = {name: i for i, name in enumerate(classes)}
    stems_differ = len({f.stem for f in files}) == len(files)
    base = "" if stems_differ else os.path.commonpath(files)
    for file in files:
        annotation = parse(file)
        if isinstance(annotation, Problem):
            raw.problems.append(annotation)
            continue
        image_id = file.stem if stems_differ else file.relative_to(base).with_suffix("").as_posix()
        raw.add_image(images.of(file, annotation.file_name), image_id, file, annotation.size)
        for number, (name, box, kind) in enumerate(annotation.objects, 1):
            record = f"object {number} ({name})"
            if name in labels:
                raw.add_object(record, labels[name], box, kind)
            else:
                raw.problems.append(Problem(str(file), record, "not a VOC class", "error"))
    return raw


def _try_parse(file: Path) -> _Annotation | Problem:
    try:
        root = ElementTree.fromstring(read_bytes(file).lstrip())
        if root.tag.rpartition("}")[2] != "annotation":
            raise UserError(f"the root element is <{root.tag}>, not VOC's <annotation>")
        size = (int(_number(root, "size/height", 0)), int(_number(root, "size/width", 0)))
        objects = [_object(o, number) for number, o in enumerate(root.findall("{*}object"), 1)]
        return _Annotation(_text(root, "filename"), size, objects)
    except UserError as error:
        return Problem.of(file, error)
    except (ElementTree.ParseError, LookupError, ValueError, OverflowError) as error:
        return Problem(str(file), "", f"is not valid XML in its stated encoding ({error})", "error")


def _object(element: ElementTree.Element, number: int) -> tuple[str, list[float], Kind]:
    try:
        if not (name := class_name(_text(element, "name"))):
            raise UserError("<name> is missing")
        box = [_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    except UserError as error:
        raise UserError(f"object {number}: {error}") from None
    # Pixels count from 1 and both ends belong to the box. A single point is a stray click.
    if box[:2] != box[2:]:
        box[:2] = box[0] - 1, box[1] - 1
    difficult = _text(element, "difficult").lower() in ("1", "1.0", "true", "yes")
    return name, box, Kind.DIFFICULT if difficult else Kind.OBJECT


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext("{*}" + path.replace("/", "/{*}")) or "").strip()


def _number(element: ElementTree.Element, path: str, default: float | None = None) -> float:
    text = _text(element, path)
    if not text and default is not None:
        return default
    try:
        return float(text)
    except ValueError:
        raise UserError(f"<{path}> must be a number such as 45.7, not {text!r}") from None
