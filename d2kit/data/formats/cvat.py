"""CVAT's own XML, for images or for video, of a task or of a project."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ...utils.errors import UserError
from ..raw import RawSplit, number_classes
from . import shapes
from .finding import Finders
from .layout import Layout
from .listing import Listing, head
from .splitting import by_file
from .values import is_set, number, pixel_size, read_xml

MAX_BYTES = 2**29

# An image's name, subset and size, and its shapes, each with its class and its group.
_Frame = tuple[str, str, tuple[int, int], list[tuple[Element, str, str | None]]]


def is_label_file(file: str) -> bool:
    return bool(re.search(rb"(?s)<annotations[\s>].*?<(meta|image|track)[\s>]", head(file)))


def find(listing: Listing) -> Layout | None:
    finders = Finders(listing)
    raws = {file: _read(file, finders) for file in filter(is_label_file, listing.of(".xml"))}
    number_classes(list(raws.values()))
    return by_file(listing, Layout(), list(raws), raws.__getitem__) if raws else None


def _read(file: str, finders: Finders) -> RawSplit:
    root = read_xml(Path(file), MAX_BYTES)
    raw, finder = RawSplit(ids_are_paths=True), cache(partial(finders, file))
    drawing = shapes.Drawing(raw, file)
    for label in root.iterfind("meta//labels/label"):
        is_drawn = label.findtext("type") not in ("tag", "skeleton", "points", "polyline")
        if is_drawn and not label.findtext("parent"):
            raw.label_of(label.findtext("name", ""))
    is_video = root.find("track") is not None
    try:
        frames = list(_video_frames(root) if is_video else _images(root))
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    for name, subset, size, drawn in frames:
        if is_video and not drawn and not finder(subset).find(name):
            continue
        image = finder(subset)(name)
        raw.add_image(image, image, file, size, subset)
        for position, (element, label_name, group) in enumerate(drawn, 1):
            record = f"{name}, {element.tag} {position}"
            try:
                if shape := _shape(element, size):
                    drawing.add(record, label_name, shape, group)
                else:
                    drawing.skip(element.tag)
            except UserError as error:
                drawing.refuse(record, error)
        drawing.end_image()
    drawing.end_file()
    return raw


def _group(element: Element) -> str | None:
    return element.get("group_id", "").lstrip("0") or None


def _images(root: Element) -> Iterator[_Frame]:
    for image in root.iterfind("image"):
        size = pixel_size(*(number(image.get(key) or 0, key) for key in ("height", "width")))
        drawn = [(shape, shape.get("label", ""), _group(shape)) for shape in image]
        yield image.get("name", ""), image.get("subset", ""), size, drawn


def _video_frames(root: Element) -> Iterator[_Frame]:
    """CVAT writes a track's shape for every frame, and names the frames by their numbers."""
    sides = (root.findtext(f"meta//original_size/{key}") or 0 for key in ("height", "width"))
    size = pixel_size(*(number(side, "<original_size>") for side in sides))
    drawn: dict[tuple[str, int], list[Any]] = defaultdict(list)
    if root.find("meta/project") is None:
        keys = ("start_frame", "stop_frame")
        first, last = (int(number(root.findtext(f"meta//{key}") or 0, key)) for key in keys)
        drawn = defaultdict(list, {("", frame): [] for frame in range(first, last + 1)})
    else:
        size = (0, 0) if len(root.findall("meta//original_size")) > 1 else size
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            if not is_set(shape.get("outside")):
                frame = (track.get("subset", ""), int(number(shape.get("frame"), "frame")))
                drawn[frame].append((shape, track.get("label", ""), _group(track)))
    for (subset, frame_number), own in sorted(drawn.items(), key=lambda item: item[0]):
        yield f"frame_{frame_number:06d}", subset, size, own


def _shape(element: Element, size: tuple[int, int]) -> shapes.Shape | None:
    def numbers(*keys: str) -> list[float]:
        return [number(element.get(key), key) for key in keys]

    degrees = number(element.get("rotation") or 0, "rotation")
    match element.tag:
        case "box":
            return shapes.rectangle(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
        case "polygon":
            return shapes.polygon(
                [pair.split(",") for pair in element.get("points", "").split(";")]
            )
        case "ellipse":
            return shapes.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), degrees)
        case "mask":
            # Runs of off and on, by rows, within the mask's own box.
            left, top, width, height = map(int, numbers("left", "top", "width", "height"))
            runs = [int(number(run, "rle")) for run in element.get("rle", "").split(",")]
            if sum(runs) != width * height or min(*runs, width, height) < 0:
                raise UserError("its rle does not fill its width and height")
            pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
            return shapes.bitmap(pixels, left, top, size)
    return None
