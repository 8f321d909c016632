"""Pascal VOC XML: the devkit's layout, or XML files beside or parallel to their images."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ...utils.errors import UserError
from ...utils.files import read_text
from ..raw import RawSplit, class_name, number_classes
from ..records import Kind, Problem
from . import shapes
from .layout import Layout
from .listing import Listing, fold, folder_of, head, name_of, stem_of
from .pairing import images_of_labels
from .splitting import by_image
from .values import is_set, number, pixel_size, read_xml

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
    file_name: str = ""
    size: tuple[int, int] = (0, 0)
    objects: Sequence[tuple[str, shapes.Shape, Kind]] = ()
    fault: Problem | None = None


def find(listing: Listing) -> Layout | None:
    if listing.given:
        return None
    stems = {fold(stem_of(image)) for image in listing.images}
    parsed = {}
    for file in listing.of(".xml"):
        annotation = _parse(file)
        # A broken file is taken for VOC's if it is named like an image.
        is_broken = annotation and annotation.fault
        if annotation and (not is_broken or is_label_file(file) or fold(stem_of(file)) in stems):
            parsed[file] = annotation
    if not parsed:
        return None
    lists = (re.match("(?i)(.*)/imagesets/", file) for file in listing.of(".txt"))
    homes = sorted({match[1] for match in lists if match and len(match[1]) >= len(listing.root)})
    splits = set(map(listing.split_of_folder, homes)) - {None}
    if len(homes) > max(len(splits), 1):  # One export for each split is one dataset.
        raise UserError(f"{listing.root} holds several VOC datasets; give --data each of {homes}")

    layout = Layout(is_sure=True)
    masks = {i for i in listing.images if name_of(folder_of(i)).startswith("Segmentation")}
    layout.leave_out(masks, "label file", "VOC's masks; only its boxes are read", harmless=True)
    images = [image for image in listing.images if image not in masks]
    names = {file: annotation.file_name for file, annotation in parsed.items()}
    whole = RawSplit(ids_are_paths=True)
    for file, image in images_of_labels(listing, layout, names, images).items():
        _add(whole, file, image, parsed[file])
    number_classes([whole])
    return by_image(listing, layout, whole, masks)


def is_label_file(file: str) -> bool:
    return bool(re.search(rb"<(\w+:)?annotation[\s>/]", head(file)[:1024]))


def read_standard(home: Path, split: str) -> RawSplit:
    """A split of VOC2007 or VOC2012, with the benchmark's 20 classes."""
    raw = RawSplit({name: i + 1 for i, name in enumerate(CLASSES)})
    stems = read_text(home / "ImageSets" / "Main" / f"{split}.txt").split()
    for stem in stems:
        file = f"{home}/Annotations/{stem}.xml"
        annotation = _parse(file)
        if annotation is None:
            raise UserError(f"{file}: the root element is not VOC's <annotation>")
        if others := {name for name, _, _ in annotation.objects} - set(CLASSES):
            raise UserError(f"{file}: {min(others)} is not a VOC class")
        _add(raw, file, f"{home}/JPEGImages/{stem}.jpg", annotation)
    raw.image_ids = list(stems)
    return raw


def _add(raw: RawSplit, file: str, image: str, annotation: _Annotation) -> None:
    raw.add_image(image, file, file, annotation.size)
    if annotation.fault:
        raw.problems.append(annotation.fault)
    for position, (name, shape, kind) in enumerate(annotation.objects, 1):
        raw.add_object(f"object {position} ({name})", raw.label_of(name), shape.box, kind)
    shapes.report_turned(raw, file, sum(shape.is_turned for _, shape, _ in annotation.objects))


def _parse(file: str) -> _Annotation | None:
    """None for another program's XML."""
    try:
        root = read_xml(Path(file))
        if root.tag != "annotation":
            return None
        size = (number(_text(root, f"size/{tag}") or 0, f"<{tag}>") for tag in ("height", "width"))
        objects = [_object(o, position) for position, o in enumerate(root.findall("object"), 1)]
        return _Annotation(_text(root, "filename"), pixel_size(*size), objects)
    except UserError as error:
        return _Annotation(fault=Problem.of(file, error))


def _object(element: Element, position: int) -> tuple[str, shapes.Shape, Kind]:
    corners = element.find("bndbox")
    if corners is None:
        raise UserError(f"object {position}: <bndbox> is missing")
    box = [
        number(_text(corners, tag), f"object {position}: <bndbox/{tag}>")
        for tag in ("xmin", "ymin", "xmax", "ymax")
    ]
    # Pixels count from 1 and both ends belong to the box. A single point is a stray click.
    if box[:2] != box[2:]:
        box[:2] = box[0] - 1, box[1] - 1
    degrees = 0.0
    for attributes in element.findall("attributes"):  # as CVAT writes them
        if rotation := _text(attributes, "attribute[name='rotation']/value"):
            degrees = number(rotation, f"object {position}: rotation")
    kind = Kind.DIFFICULT if is_set(_text(element, "difficult")) else Kind.OBJECT
    return class_name(_text(element, "name")), shapes.rectangle(box, degrees), kind


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
