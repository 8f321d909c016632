"""Label Studio's JSON and JSON-MIN exports, and the files that it saves to a storage."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ...utils.errors import UserError
from ..images import IMAGE_SUFFIXES
from ..raw import DEFAULT_CLASS, RawSplit, number_classes
from ..records import Problem
from . import shapes
from .finding import Finders, ImageFinder
from .layout import Layout
from .listing import Listing, head, name_of, suffix_of
from .splitting import by_file
from .values import number, pixel_size, read_labels_json

Json = dict[str, Any]


def is_label_file(file: str) -> bool:
    start = head(file)
    has_result = re.search(rb'"(result|completions)"\s*:\s*\[|"(annotation_id|inner_id)"', start)
    return bool(
        has_result and re.search(rb'"(original_width|data|lead_time|was_cancelled)"', start)
    )


def find(listing: Listing) -> Layout | None:
    layout, finders = Layout(), Finders(listing)
    files = filter(is_label_file, listing.of(".json"))
    raws = {file: _read(file, finders(file), layout) for file in files}
    number_classes(list(raws.values()))
    return by_file(listing, layout, list(raws), raws.__getitem__) if raws else None


def _read(file: str, finder: ImageFinder, layout: Layout) -> RawSplit:
    content = read_labels_json(Path(file), list[Json] | Json)
    raw = RawSplit(ids_are_paths=True)
    versions: dict[str, list[Json]] = defaultdict(list)
    drawing = shapes.Drawing(raw, file)
    record = ""
    try:
        for position, task in enumerate(content if isinstance(content, list) else [content]):
            record = f"task {task.get('id', position)}"
            data, annotations = _parts(task)
            versions[_image(data, finder)] += [a for a in annotations if not a.get("was_cancelled")]
        for image, annotations in versions.items():
            record = name_of(image)
            if annotations:
                _add(drawing, image, annotations)
            else:
                layout.leave_out([image], "image", "of a task that was skipped or not yet labelled")
    except (AttributeError, KeyError, TypeError, UserError) as error:
        cause = (
            error if isinstance(error, UserError) else f"not as Label Studio writes it ({error!r})"
        )
        raise UserError(f"{file}: {record}: {cause}") from None
    drawing.end_file()
    if skipped := sum(not annotations for annotations in versions.values()):
        message = f"{skipped:,} tasks have no finished annotation, and are left out"
        raw.problems.append(Problem(file, "", message))
    if several := sum(len(annotations) > 1 for annotations in versions.values()):
        message = (
            f"{several:,} images have several annotations; the ground truth or the latest is read"
        )
        raw.problems.append(Problem(file, "", message))
    return raw


def _parts(task: Json) -> tuple[Json, list[Json]]:
    """A task's data and annotations, in any of the three forms."""
    if isinstance(task.get("task"), dict):
        return task["task"]["data"], [task]
    if "data" in task:
        return task["data"], task.get("annotations") or task.get("completions") or []
    values = [v for field in task.values() if isinstance(field, list) for v in field]
    result = [{**value, "value": value} for value in values if isinstance(value, dict)]
    return task, [{**task, "result": result}] if result or task.get("annotation_id") else []


def _image(data: Json, finder: ImageFinder) -> str:
    """The local file of an address such as /data/upload/3/1f2e3d4c-cat.jpg."""
    for address in [data.get("image"), *data.values()]:
        if isinstance(address, str):
            path = address.partition("?d=")[2] or address.partition("?")[0]
            if suffix_of(path) in IMAGE_SUFFIXES or address == data.get("image"):
                # An upload's name gains a random prefix, and loses its spaces.
                original = re.sub(r"^[0-9a-f]{8}-", "", name_of(unquote(path)))
                names = dict.fromkeys([unquote(path), path, original, original.replace("_", " ")])
                return next(filter(None, map(finder.find, names)), None) or finder(original)
    raise UserError("its data names no image")


def _add(drawing: shapes.Drawing, image: str, annotations: list[Json]) -> None:
    chosen = max(
        reversed(annotations),
        key=lambda a: (bool(a.get("ground_truth")), str(a.get("updated_at") or "")),
    )
    # A region that is drawn with one control and named with another has two results.
    regions: dict[object, Json] = defaultdict(dict)
    size = (0, 0)
    for position, result in enumerate(chosen.get("result") or []):
        if "original_width" not in result:
            if result.get("type") != "relation":
                drawing.skip(result.get("type", "field"))
            continue
        size = pixel_size(*(number(result[k], k) for k in ("original_height", "original_width")))
        regions[result.get("id") or position] |= result["value"]
    drawing.raw.add_image(image, image, drawing.file, size)
    for position, value in enumerate(regions.values(), 1):
        names = [name for key, own in value.items() if key.endswith("labels") for name in own]
        if shape := _shape(value, size):
            for name in dict.fromkeys(names) or [DEFAULT_CLASS]:
                drawing.add(f"{name_of(image)}, region {position}", name, shape)
        else:
            drawing.skip("keypoint or line")
    drawing.end_image()


def _shape(value: Json, size: tuple[int, int]) -> shapes.Shape | None:
    """Coordinates are percentages of the image's sides."""
    scale = np.array(size[::-1]) / 100

    def pair(*keys: str) -> Any:
        given = [np.nan if value[key] is None else number(value[key], key) for key in keys]
        return (given * scale).round(4)

    degrees = number(value.get("rotation") or 0, "rotation")
    if "rle" in value:
        return shapes.bitmap(_brush(value["rle"], size), 0, 0, size)
    if "points" in value:
        points = np.reshape(shapes.polygon(value["points"]).mask, (-1, 2))
        return shapes.polygon((points * scale).round(4))
    if "radiusX" in value:
        return shapes.ellipse(pair("x", "y"), pair("radiusX", "radiusY"), degrees)
    if "height" in value:
        corner = pair("x", "y")  # A rectangle turns about it.
        return shapes.rectangle([*corner, *(corner + pair("width", "height"))], degrees, corner)
    return None


def _brush(packed: list[int], size: tuple[int, int]) -> np.ndarray:
    """(H, W), true where the RGBA bytes of a brush are not transparent."""
    try:
        painted, lengths = zip(*_runs(bytes(packed), 4 * size[0] * size[1]), strict=True)
        pixels = np.diff(np.cumsum(lengths) // 4, prepend=0)  # whose alpha falls in each run
        return np.repeat(painted, pixels).reshape(size)
    except ValueError:
        raise UserError("a brush's rle does not fill the image") from None


def _runs(packed: bytes, total: int) -> Iterator[tuple[bool, int]]:
    """A stream of bits: a header, then blocks that either repeat a word or spell words out."""
    bits, position = "".join(f"{byte:08b}" for byte in packed), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    if take(32) != total:
        raise ValueError
    word, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    while total > 0:
        repeats, length = take(1), take(widths[take(2)]) + 1
        total -= length
        if repeats:
            yield take(word) > 0, length
        else:
            yield from ((take(word) > 0, 1) for _ in range(length))
