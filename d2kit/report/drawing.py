"""Boxes, masks, labels and heat maps on pictures. Detectron2's Visualizer is too slow for video."""

import colorsys
import io
import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from ..data.images import Pixels, open_image, shrunk
from ..data.levels import Levels
from ..data.records import Kind, Split
from ..ops import segmentations
from ..utils.files import valid_text

_LONGEST = 8192
_GREY = (140, 140, 140)
Colour = tuple[int, ...]


def class_colour(label: int) -> Colour:
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.75, 0.95))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu, which has the accents and alphabets that Pillow's own font lacks."""
    spec = find_spec("matplotlib")
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def draw(
    image: Pixels,
    boxes: np.ndarray,
    texts: Sequence[str],
    colours: Sequence[Colour],
    masks: Iterable[segmentations.Segmentation | None] = (),
    longest: int | None = None,
) -> np.ndarray:
    """A copy of an RGB image with objects on it, resized to a ``longest`` side if one is given."""
    longest = longest or min(max(image.shape[:2]), _LONGEST)
    scale = longest / max(image.shape[:2])
    picture = Image.fromarray(shrunk(image, longest))
    pen = ImageDraw.Draw(picture, "RGBA")
    shown = (boxes * scale).round().astype(int)
    for mask, (x0, y0, x1, y1), colour in zip(masks, shown.tolist(), colours, strict=False):
        if mask and x1 > x0 and y1 > y0:
            bitmap = segmentations.rasterize(
                mask, np.array([x0, y0, x1, y1]) / scale, y1 - y0, x1 - x0
            )
            picture.paste(colour, (x0, y0), Image.fromarray(110 * bitmap))
    size = max(max(picture.size) // 48, 10)
    for (x0, y0, x1, y1), text, colour in reversed(
        list(zip(shown.tolist(), texts, colours, strict=True))
    ):
        pen.rectangle((x0, y0, max(x1, x0), max(y1, y0)), outline=colour, width=max(size // 6, 1))
        _tag(pen, x0, max(y0 - size - 3, 0), text, colour, size)
    return np.array(picture)


def _tag(pen: ImageDraw.ImageDraw, x: int, y: int, text: str, colour: Colour, size: int) -> None:
    text = " ".join(valid_text(text).split())[:80]
    pen.rectangle((x, y, x + _font(size).getlength(text) + 3, y + size + 3), fill=(*colour, 220))
    pen.text((x + 2, y), text, "black", _font(size))


def draw_results(
    image: Pixels, results: Sequence[dict], classes: Sequence[str], longest: int | None = None
) -> np.ndarray:
    """Draw COCO results whose "category_id" indexes ``classes``."""
    boxes = np.array([r["bbox"] for r in results]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    texts = [f"{classes[r['category_id']]} {r['score']:.2f}" for r in results]
    colours = [class_colour(r["category_id"]) for r in results]
    masks = (
        segmentations.Rle(**r["segmentation"]) if "segmentation" in r else None for r in results
    )
    return draw(image, boxes, texts, colours, masks, longest)


def draw_truth(split: Split, index: int, longest: int, levels: Levels | None = None) -> np.ndarray:
    objects = split.objects(index)
    texts, colours = [], []
    for label, kind in zip(split.labels[objects], map(Kind, split.kinds[objects]), strict=True):
        name = "" if kind == Kind.IGNORE else split.classes[label]
        texts.append(name if kind == Kind.OBJECT else f"{name} ({kind.name.lower()})")
        colours.append(class_colour(label) if kind == Kind.OBJECT else _GREY)
    masks = (segmentations.parse(blob) if (blob := split.masks[j]) else None for j in objects)
    return draw(
        open_image(split.files[index], levels), split.boxes[objects], texts, colours, masks, longest
    )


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
    page = Image.new("RGB", (min(columns, len(pictures)) * width, rows * height), "white")
    for i, (picture, title) in enumerate(zip(pictures, titles, strict=True)):
        cell = Image.new("RGB", (width, height), "white")
        cell.paste(Image.fromarray(picture), (2, 20))
        _tag(ImageDraw.Draw(cell, "RGBA"), 2, 2, title, (255, 255, 255), 13)
        page.paste(cell, (i % columns * width, i // columns * height))
    return np.array(page)


def encode(picture: np.ndarray, format: str = "JPEG", comment: str = "") -> bytes:
    """A JPEG or PNG file, with any ``comment`` in its header."""
    buffer, image = io.BytesIO(), Image.fromarray(picture)
    if format == "PNG":
        header = PngInfo()
        if comment:
            header.add_text("Comment", comment)
        image.save(buffer, format, pnginfo=header)
    else:
        image.save(buffer, format, quality=88, comment=comment)
    return buffer.getvalue()
