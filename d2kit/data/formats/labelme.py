"""labelme's JSON: one file an image."""

import base64
import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from PIL import Image

from ...utils.errors import UserError
from ..raw import RawSplit, class_name, number_classes
from ..records import Problem
from . import shapes
from .layout import Layout
from .listing import Listing, fold, head, stem_of
from .pairing import images_of_labels
from .splitting import by_image
from .values import pixel_size, read_labels_json

_NO_CLASSES = ("__ignore__", "_background_")


class _Shape(Struct):
    points: list[Any]
    label: str | int | None = None
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None


class _File(Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_height: float | None = None
    image_width: float | None = None


def is_label_file(file: str) -> bool:
    start = head(file)
    return bool(re.search(rb'"shapes"\s*:\s*\[', start) or re.search(rb'"image(Path|Data)"', start))


def find(listing: Listing) -> Layout | None:
    files = set() if listing.given else set(filter(is_label_file, listing.of(".json")))
    if not files:
        return None
    stems = {fold(stem_of(image)) for image in listing.images}
    files |= {f for f in listing.of(".json") if fold(stem_of(f)) in stems and not head(f).strip()}
    layout, whole = Layout(), RawSplit(ids_are_paths=True)
    parsed: dict[str, _File] = {}
    for file in sorted(files):
        try:
            parsed[file] = read_labels_json(Path(file), _File)
        except UserError as error:
            parsed[file] = _File([])
            whole.problems.append(Problem.of(file, error))
    names = {file: content.image_path for file, content in parsed.items()}
    for file, image in images_of_labels(listing, layout, names, listing.images).items():
        _add(whole, file, image, parsed[file])
    number_classes([whole])
    return by_image(listing, layout, whole)


def _add(raw: RawSplit, file: str, image: str, content: _File) -> None:
    size = pixel_size(content.image_height, content.image_width)
    raw.add_image(image, image, file, size)
    drawing = shapes.Drawing(raw, file)
    for position, drawn in enumerate(content.shapes):
        name = class_name("" if drawn.label is None else drawn.label)
        record = f"shapes[{position}] ({name})"
        try:
            if name in _NO_CLASSES:
                drawing.skip(name)
            elif shape := _shape(drawn, size):
                drawing.add(record, name, shape, drawn.group_id)
            else:
                drawing.skip(str(drawn.shape_type))
        except UserError as error:
            drawing.refuse(record, error)
    drawing.end_image()
    drawing.end_file()


def _shape(drawn: _Shape, size: tuple[int, int]) -> shapes.Shape | None:
    match (drawn.shape_type or "polygon").strip().lower():
        case "polygon":
            return shapes.polygon(drawn.points)
        case "rectangle":
            return shapes.Shape(shapes.polygon(drawn.points).box)
        case "oriented_rectangle" | "rotation":
            return shapes.Shape(shapes.polygon(drawn.points).box, is_turned=True)
        case "circle" if len(drawn.points) == 2:
            x, y, *on_edge = shapes.polygon(drawn.points).mask[0]
            return shapes.ellipse((x, y), [math.dist((x, y), on_edge)] * 2)
        case "mask":
            left, top, _, _ = shapes.polygon(drawn.points).box
            try:
                with Image.open(io.BytesIO(base64.b64decode(drawn.mask or ""))) as patch:
                    return shapes.bitmap(
                        np.array(patch.convert("L")) > 0, int(left), int(top), size
                    )
            except (OSError, ValueError) as error:
                raise UserError(f"its mask cannot be read ({error})") from None
    return None
