"""A table with a row for each box: under a header, or in RetinaNet's order without one."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...utils.errors import UserError
from ...utils.files import read_text
from ..images import IMAGE_SUFFIXES
from ..raw import DEFAULT_CLASS, RawSplit, number_classes
from ..records import Problem
from .class_lists import find_class_lists, read_class_list
from .csv_numbers import EMPTY, Numbers
from .finding import Finders
from .layout import Layout
from .listing import Listing, head, suffix_of
from .splitting import by_file
from .values import pixel_size

SUFFIXES = (".csv", ".tsv")
# What a column may be called, without case, spaces or signs. Earlier names are preferred.
_NAMES = {
    "file": "filename file imagepath imagename imagefile filepath image imgpath imgname img path "
    "imageid frame",
    "class": "classname labelname categoryname class label category name classid categoryid labels",
    "x0": "xmin x1 left xtl minx",
    "y0": "ymin y1 top ytl miny",
    "x1": "xmax x2 right xbr maxx",
    "y1": "ymax y2 bottom ybr maxy",
    "x": "bboxx x",
    "y": "bboxy y",
    "cx": "xcenter centerx xcentre cx xc",
    "cy": "ycenter centery ycentre cy yc",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
}
_BOXES = [
    ("x0", "y0", "x1", "y1"),
    ("x0", "y0", "w", "h"),
    ("x", "y", "w", "h"),
    ("cx", "cy", "w", "h"),
]
_RETINANET = {"file": 0, "x0": 1, "y0": 2, "x1": 3, "y1": 4, "class": 5}
_LINES_ABOVE = 30  # titles and notes above the header


@dataclass
class _Table:
    delimiter: str
    columns: dict[str, int]
    box: tuple[str, ...]
    start: int  # the line after which the data begins
    header: list[str] | None = None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _columns(row: list[str]) -> dict[str, int]:
    positions = {re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower()): i for i, cell in enumerate(row)}
    found = {
        key: [positions[name] for name in names.split() if name in positions]
        for key, names in _NAMES.items()
    }
    return {key: own[0] for key, own in found.items() if own}


def _table(text: str) -> _Table | None:
    """How the start of a file is laid out, if it is a table of boxes."""
    top = "\n".join(text[: 2**16].splitlines()[:_LINES_ABOVE])
    for delimiter in ",;\t|":
        for line, row in _rows(top, delimiter):
            columns = _columns(row)
            box = next((keys for keys in _BOXES if columns.keys() >= set(keys)), None)
            if box and "file" in columns:
                # "width" is the box's where the box needs it, and else the image's.
                of_box = {columns[key] for key in box}
                columns = {k: i for k, i in columns.items() if k in box or i not in of_box}
                return _Table(delimiter, columns, box, line, row)
            if len(row) >= 6 and suffix_of(row[0]) in IMAGE_SUFFIXES:
                numbers = sum(bool(re.fullmatch(r"[-+\d.,eE\s]*", cell)) for cell in row[1:5])
                if numbers >= 3 and not any(row[6:]):
                    return _Table(delimiter, _RETINANET, _BOXES[0], line - 1)
                break
            if len(row) >= 5 and sum(map(bool, row)) >= 5:
                break  # a header of other columns, whose order cannot be guessed
    return None


def is_label_file(file: str) -> bool:
    return _table(head(file).decode(errors="replace")) is not None


def find(listing: Listing) -> Layout | None:
    layout, finders = Layout(), Finders(listing)
    raws = {file: _read(file, finders) for file in filter(is_label_file, listing.of(*SUFFIXES))}
    if not raws:
        return None
    numbered = all(name.isdecimal() for raw in raws.values() for name in raw.category_ids)
    for file in find_class_lists(listing)[:1] if numbered else []:
        names = read_class_list(file)
        if len(set(names.values())) == len(names):
            layout.used[file] = "class list"
            for raw in raws.values():
                _name_classes(raw, names, file)
    number_classes(list(raws.values()))
    return by_file(listing, layout, list(raws), raws.__getitem__)


def _name_classes(raw: RawSplit, names: dict[int, str], file: str) -> None:
    if unknown := [number for number in raw.category_ids if int(number) not in names]:
        raise UserError(
            f"{raw.sources[0]}: class {unknown[0]} is not in {file}, which counts from 0"
        )
    numbers, raw.category_ids = list(raw.category_ids), {}
    lookup = [raw.label_of(names[int(number)]) for number in numbers]
    raw.labels = [lookup[label] for label in raw.labels]


def _read(file: str, finders: Finders) -> RawSplit:
    text = read_text(Path(file))
    table = _table(text)
    assert table is not None
    try:
        rows = [
            (line, row)
            for line, row in _rows(text, table.delimiter)
            if line > table.start and row != table.header and not _is_comment(row)
        ]
    except csv.Error as error:
        raise UserError(f"{file}: is not valid CSV ({error}); is a quote left open?") from None
    positions = [table.columns[key] for key in table.box]
    numbers = Numbers({r[i] for _, r in rows for i in positions if i < len(r)}, table.delimiter)
    raw = RawSplit(ids_are_paths=True)
    by_image: dict[tuple[str, str], tuple[tuple[int, int], list[Any]]] = {}
    for line, row in rows:
        cells = {key: row[i] if i < len(row) else "" for key, i in table.columns.items()}
        if _is_units_or_total(cells, table.box):
            raw.problems.append(Problem(file, f"line {line}", "it is no object's row; left out"))
            continue
        try:
            if any(row[len(table.header or _RETINANET) :]):
                raise UserError("it has more cells than the table has columns")
            if not cells["file"]:
                raise UserError("it names no image")
            size = pixel_size(*(numbers(cells.get(key, "")) for key in ("height", "width")))
            box = _corners(table.box, [numbers(cells[key]) for key in table.box])
        except UserError as error:
            raw.problems.append(Problem.of(file, error, f"line {line}"))
            continue
        objects = by_image.setdefault((cells["file"], cells.get("split", "")), (size, []))[1]
        name = _class(cells.get("class", DEFAULT_CLASS))
        # A row without a box marks an image without objects.
        if not all(map(math.isnan, box)) or ("class" in cells and name.lower() not in EMPTY):
            objects.append((f"line {line}", name, box))

    finder = {subset: finders(file, subset) for subset in {subset for _, subset in by_image}}
    for (recorded, subset), (size, objects) in by_image.items():
        image = finder[subset](recorded)
        raw.add_image(image, image, file, size, subset)
        for record, name, box in objects:
            raw.add_object(record, raw.label_of(name), box)
    return raw


def _class(cell: str) -> str:
    """pandas writes class 3 as 3.0, and an apostrophe keeps a name from being a formula."""
    if re.fullmatch(r"\d+\.0", cell):
        return cell.removesuffix(".0")
    return re.sub(r"^'(?=[=+\-@])", "", cell)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and suffix_of(row[0]) not in IMAGE_SUFFIXES


def _is_units_or_total(cells: dict[str, str], box: tuple[str, ...]) -> bool:
    has_numbers = any(re.search(r"\d", cells[key]) for key in box)
    return cells["file"].lower() in ("total", "sum") or not (cells["file"] or has_numbers)


def _corners(keys: tuple[str, ...], values: list[float]) -> list[float]:
    x, y, third, fourth = values
    if keys[0] == "cx":
        x, y = x - third / 2, y - fourth / 2
    return [x, y, x + third, y + fourth] if keys[2] == "w" else values
