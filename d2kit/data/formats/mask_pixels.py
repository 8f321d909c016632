"""What the pixels of a label image mean: numbers, palette indices, colours, or on and off."""

from enum import StrEnum
from pathlib import Path

import msgspec
import numpy as np
import tifffile
from PIL import Image

from ...utils.errors import UserError
from ..file_cache import Job
from . import label_runs

_VOC_BORDER = [224, 224, 192]  # the colour of index 255, which VOC draws around its objects
_WHITE = 0xFFFFFF


class Reading(StrEnum):
    """What one object is."""

    FILE = "file"
    VALUE = "value"
    PIECE = "piece"


class Region(msgspec.Struct, array_like=True, gc=False):
    value: int
    box: label_runs.Box
    area: int
    mask: bytes


class Label(msgspec.Struct, array_like=True, gc=False):
    size: tuple[int, int] = (0, 0)
    regions: list[Region] = []
    in_pieces: bool = False  # some value was divided into several objects
    fault: str = ""


def _stored(path: str) -> np.ndarray:
    """(H, W) or (H, W, bands): the file's own values, and a palette's indices."""
    try:
        if Path(path).suffix.lower() in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                if len(tiff.series[0].pages) > 1:
                    raise UserError("a label must be one page, and this one is a stack")
                page = tiff.series[0].keyframe
                pixels = page.asarray()
                return np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
        with Image.open(path) as image:
            pixels = np.array(image)
            if image.mode == "P" and (image.getpalette() or [])[765:] == _VOC_BORDER:
                pixels[pixels == 255] = 0
            if image.format == "JPEG":
                return np.where(np.array(image.convert("L")) > 127, 255, 0).astype(np.uint8)
            return pixels
    except UserError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise UserError(f"the label cannot be read ({error})") from None


def _one_band(pixels: np.ndarray) -> np.ndarray:
    """(H, W): a number for each colour, and 0 where the image is transparent."""
    if pixels.ndim == 2:
        return pixels
    colours, alpha = pixels, None
    if pixels.shape[2] in (2, 4):
        colours, alpha = pixels[..., :-1], pixels[..., -1]
    if (colours == colours[..., :1]).all():
        label = colours[..., 0]
    else:
        label = np.zeros(pixels.shape[:2], np.int64)
        for band in np.moveaxis(colours, -1, 0):
            label = label << 8 * pixels.itemsize | band.astype(np.int64)
    if alpha is None or alpha.all() or not alpha.any():
        return label
    return np.where(alpha > 0, label, 0) if label.any() else alpha


def read_label(path: str) -> np.ndarray:
    """(H, W) integers, of which those above 0 are objects."""
    label = _one_band(_stored(path))
    if label.dtype == bool:
        return np.where(label, 255, 0).astype(np.uint8)
    if label.dtype.kind == "f":
        if not (label == label.round()).all():
            raise UserError("a label must hold whole numbers, and this one has fractions or NaN")
        return label.astype(np.int64)
    white = 255 if label.dtype == np.uint8 else _WHITE
    if label.min() > 0 and label.max() == white != label.min():
        return np.where(label == white, 0, label)  # Colours were painted on white.
    if label.dtype == np.uint8 and _is_smoothed(label):
        return np.where(label > 127, 255, 0).astype(np.uint8)
    return label.astype(label.dtype.newbyteorder("="), copy=False)


def _is_smoothed(label: np.ndarray) -> bool:
    """Whether it is black and white, with the greys that resizing leaves along the edges."""
    if label.max() < 255:
        return False
    greys = label[(label > 0) & (label < 255)]
    levels = int(np.count_nonzero(np.bincount(greys)))
    return levels > 8 and _edge_pixels(label, (label > 0) & (label < 255)) > 0.9 * len(greys)


def _edge_pixels(label: np.ndarray, where: np.ndarray) -> int:
    """How many pixels of ``where`` differ from their neighbour to the right or below."""
    inner = label[:-1, :-1]
    differs = (inner != label[1:, :-1]) | (inner != label[:-1, 1:])
    return int((differs & where[:-1, :-1]).sum())


def is_flat(path: str, strictly: bool) -> bool:
    """Whether an image is patches of one value, as a label is and a photograph is not."""
    try:
        if Path(path).suffix.lower() in (".jpg", ".jpeg"):
            with Image.open(path) as image:
                return not strictly and bool((np.abs(np.array(image) - 127.5) > 112).mean() > 0.97)
        label = read_label(path)
    except (UserError, OSError):
        return not strictly  # A damaged label is then reported as one.
    if strictly:
        return _edge_pixels(label, label > 0) <= 0.5 * int(np.count_nonzero(label))
    return _edge_pixels(label, np.ones(label.shape, bool)) < 0.6 * label.size


def choose_reading(paths: list[str]) -> Reading:
    """PIECE if these labels have one value, or give each to several objects; else VALUE."""
    values = pieces = most = 0
    for path in paths:
        try:
            label = read_label(path)
        except UserError:
            continue  # Reading the split reports it.
        by_value = list(label_runs.runs_by_value(label))
        values, most = values + len(by_value), max(most, len(by_value))
        for _, runs in by_value[:50]:
            areas = [label_runs.area(part) for part in label_runs.pieces(runs, len(label))]
            pieces += sum(area * 10 >= max(areas) for area in areas)
    return Reading.PIECE if most == 1 or pieces > 2 * values else Reading.VALUE


def index_label(reading: Reading, job: Job) -> bytes:
    """The encoded :class:`Label` of a file."""
    try:
        label = read_label(job[0])
    except UserError as error:
        return msgspec.msgpack.encode(Label(fault=str(error)))
    height, width = label.shape
    parts = by_value = list(label_runs.runs_by_value(label))
    black_and_white = [value for value, _ in by_value] == [255]
    if reading == Reading.PIECE or (reading == Reading.VALUE and black_and_white):
        parts = [(v, part) for v, runs in by_value for part in label_runs.pieces(runs, height)]
    regions = [Region(value, *label_runs.measure(runs, height, width)) for value, runs in parts]
    return msgspec.msgpack.encode(Label((height, width), regions, len(parts) > len(by_value)))
