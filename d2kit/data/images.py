"""The one way that images are read: upright by EXIF, as 8-bit RGB."""

import os
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..utils.errors import UserError

MAX_PIXELS = 80_000_000
TOO_LARGE = f"is over the limit of {MAX_PIXELS:,} pixels; tile or shrink it"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif", ".ppm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "PPM")
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

# Upright height and width, or why the image cannot be used.
Probe = tuple[int, int] | str


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    too_large = f"{path}: the image {TOO_LARGE}"
    try:
        with open(path, "rb") as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            if image.mode in ("F", "I"):
                raise UserError(f"{path}: 32-bit images have no fixed range; save 8 or 16 bits")
            yield image, file
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise UserError(f"{path}: the image is missing") from None
    except (OSError, SyntaxError, ValueError, struct.error) as error:
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"{path}: the image cannot be read ({cause})") from None


def to_rgb(image: Image.Image) -> np.ndarray:
    """(H, W, 3) uint8. Alpha is dropped, and 16-bit values are divided by 257."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: str | Path) -> np.ndarray:
    with _opened(path) as (image, _):
        image.load()
        return to_rgb(image)


def probe(path: str, decode: bool = False) -> Probe:
    """Read the header, and the pixels only if asked or if the file does not end as it should."""
    try:
        with _opened(path) as (image, file):
            ending = _ENDINGS.get(image.format or "")
            file.seek(-8, os.SEEK_END)
            if decode or ending is None or not file.read().endswith(ending):
                image.load()
            # The base method does not decode a PNG in search of EXIF data.
            exif = Image.Image.getexif(image) if image.info.keys() & {"exif", "xmp"} else {}
            turned = exif.get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            return image.size if turned else (image.height, image.width)
    except UserError as error:
        return str(error).removeprefix(f"{path}: ")


def probe_all(paths: Sequence[str], decode: bool = False) -> list[Probe]:
    work = partial(probe, decode=decode)
    if len(paths) < (200 if decode else 5000):
        return list(map(work, paths))
    with ProcessPoolExecutor(min(usable_cores(), 16)) as pool:
        return list(pool.map(work, paths, chunksize=50 if decode else 1000))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def list_files(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Files under ``folder``, sorted, without hidden ones. Links are followed once."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
        found += [
            Path(parent, name)
            for name in sorted(names)
            if os.path.splitext(name)[1].lower() in suffixes and not name.startswith(".")
        ]
    return found
