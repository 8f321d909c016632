"""Pictures of detections, labels and heat maps. Detectron2's Visualizer is too slow for video."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ..data.images import Pixels, open_image
from ..data.keypoints import LIKELY_POINT
from ..data.levels import Levels
from ..data.records import Kind, Split
from ..ops import segmentations
from . import lettering
from .canvas import FEW, Canvas, Label, write
from .palette import GREY, Colour, class_colour, instance_colours
from .style import AUTO, Style

_WHITE = (255, 255, 255)


def draw(
    image: Pixels,
    boxes: np.ndarray,
    texts: Sequence[str],
    colours: Sequence[Colour],
    masks: Iterable[segmentations.Segmentation | None] = (),
    longest: int | None = None,
) -> np.ndarray:
    """A copy of an RGB image with objects on it, resized to a ``longest`` side if one is given.

    A text is left out if it is empty, or if earlier ones leave it no place.
    """
    canvas = Canvas(image, boxes, longest)
    canvas.add_shapes(colours, masks)
    canvas.add_labels([(text,) if text else () for text in texts], colours)
    return canvas.picture


def draw_results(
    image: Pixels,
    results: Sequence[dict],
    classes: Sequence[str],
    longest: int | None = None,
    style: Style = AUTO,
) -> np.ndarray:
    """Draw COCO results whose "category_id" indexes ``classes``. They may have a "track_id"."""
    results = sorted(results, key=lambda result: -result["score"])
    boxes = corners(results)
    labels = [r["category_id"] for r in results]
    tracks = [r.get("track_id") for r in results]
    colours, by_class = _colours(boxes, labels, tracks, len(classes), style.colours)
    masks = (
        segmentations.Rle(**r["segmentation"]) if "segmentation" in r else None for r in results
    )
    canvas = Canvas(image, boxes, longest)
    canvas.add_shapes(colours, masks, style.shapes)
    canvas.add_keypoints(map(_likely_keypoints, results), colours)
    if style.labels == "none":
        return canvas.picture

    names = [classes[label] for label in labels]
    numbers: list[Label] = [() if track is None else (f"#{track}",) for track in tracks]
    short = [(*number, name) for number, name in zip(numbers, names, strict=True)]
    full = [(*label, f"{r['score']:.2f}") for label, r in zip(short, results, strict=True)]
    if style.labels == "auto":
        _label_as_fits(
            canvas, [full, short], numbers, colours, _legend(names, colours if by_class else None)
        )
    else:
        canvas.add_labels(full if style.labels == "full" else short, colours)
    return canvas.picture


def draw_truth(split: Split, index: int, longest: int, levels: Levels | None = None) -> np.ndarray:
    objects = split.objects(index)
    boxes, labels = split.boxes[objects], split.labels[objects].tolist()
    colours, by_class = _colours(boxes, labels, [None] * len(labels), len(split.classes), "auto")
    names = [split.classes[label] for label in labels]
    for i, kind in enumerate(map(Kind, split.kinds[objects].tolist())):
        if kind != Kind.OBJECT:
            names[i] = f"{'' if kind == Kind.IGNORE else names[i]} ({kind.name.lower()})"
            colours[i] = GREY
    canvas = Canvas(open_image(split.files[index], levels), boxes, longest)
    canvas.add_shapes(
        colours, (segmentations.parse(blob) if (blob := split.masks[j]) else None for j in objects)
    )
    canvas.add_keypoints(split.keypoints[objects], colours, split.skeleton.limbs)
    legend = _legend(names, colours if by_class else None)
    _label_as_fits(canvas, [[(name,) for name in names]], [()] * len(names), colours, legend)
    return canvas.picture


def _likely_keypoints(result: dict) -> np.ndarray:
    points = np.reshape(result.get("keypoints", []), (-1, 3))
    return points + [0.5, 0.5, -LIKELY_POINT]


def corners(results: Sequence[dict]) -> np.ndarray:
    """The XYXY boxes (D, 4) of COCO results."""
    boxes = np.array([r["bbox"] for r in results], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def _colours(
    boxes: np.ndarray, labels: list[int], tracks: list[int | None], class_count: int, choice: str
) -> tuple[list[Colour], bool]:
    """Each object's colour, and whether it tells the class."""
    if choice != "class" and any(track is not None for track in tracks):
        return [GREY if track is None else class_colour(track) for track in tracks], False
    if choice == "instance" or (choice == "auto" and class_count == 1):
        return instance_colours(boxes), False
    if choice == "auto" and len(labels) > FEW and len(set(labels)) == 1:
        return instance_colours(boxes), False
    return [class_colour(label) for label in labels], True


def _legend(names: list[str], colours: list[Colour] | None) -> list[tuple[Label, Colour]]:
    """Each name with its count, the most frequent first."""
    colour_of = dict(zip(names, colours, strict=True)) if colours else {}
    return [
        ((name, f"× {count:,}"), colour_of.get(name, _WHITE))
        for name, count in Counter(names).most_common()
    ]


def _label_as_fits(
    canvas: Canvas,
    choices: Sequence[Sequence[Label]],
    otherwise: Sequence[Label],
    colours: list[Colour],
    legend: list[tuple[Label, Colour]],
) -> None:
    """Write the first of ``choices`` that has room. The legend stands in for missing names."""
    fitting = next(filter(canvas.has_room_for, choices), None)
    left_out = canvas.add_labels(fitting or otherwise, colours)
    if left_out or not fitting:
        canvas.add_legend(legend)


def overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Blend a map (H, W) over an image (H, W, 3), from its lowest to its highest value."""
    levels = (255 * (heat - heat.min()) / max(np.ptp(heat), 1e-9)).astype(np.uint8)
    return cv2.addWeighted(
        image, 0.4, cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1], 0.6, 0
    )


def sheet(pictures: Sequence[np.ndarray], titles: Sequence[str], columns: int) -> np.ndarray:
    """Pictures in a grid, each under its title."""
    height, width = np.max([p.shape[:2] for p in pictures], axis=0) + [22, 4]
    rows = math.ceil(len(pictures) / columns)
    page = np.full((rows * height, min(columns, len(pictures)) * width, 3), 255, np.uint8)
    for i, (picture, title) in enumerate(zip(pictures, titles, strict=True)):
        top, left = i // columns * height, i % columns * width
        cell = page[top : top + height, left : left + width]
        cell[20 : 20 + picture.shape[0], 2 : 2 + picture.shape[1]] = picture
        write(cell, lettering.ink(lettering.shortened(title, max(width // 8, 8)), 13), 0, 2, _WHITE)
    return page


def encode(
    picture: np.ndarray, format: str = "JPEG", comment: str = "", quality: int = 88
) -> bytes:
    """A JPEG or PNG file, with any ``comment`` in its header."""
    buffer, image = io.BytesIO(), Image.fromarray(picture)
    if format == "PNG":
        header = PngInfo()
        if comment:
            header.add_text("Comment", comment)
        image.save(buffer, format, pnginfo=header)
    else:
        # Subsampling would wash the colour out of thin lines.
        image.save(buffer, format, quality=quality, subsampling=0, comment=comment)
    return buffer.getvalue()
