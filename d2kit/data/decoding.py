"""Image files that are decoded whole: by Pillow, unless it would not keep their values."""

import os
from functools import cache
from pathlib import Path
from typing import IO

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image

MAX_PIXELS = 80_000_000
SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# A PNG may have its EXIF data after its pixels, under one of these names, and no longer than this.
_PNG_EXIF_NAMES, _PNG_EXIF_REACH = (b"eXIf", b"type exif", b"adobe.xmp"), 2**17


def read(path: str | Path, page: int = 0) -> np.ndarray:
    """The stored values (H, W, bands), upright and without alpha."""
    with open(path, "rb") as file:
        image = _pillow_image(file)
        image.seek(page or image.tell())
        if (deep := _deep_samples(image, file)) is None:
            return samples_of(image)
        if _needs_decoding(image, file):
            image.load()
        colours = np.atleast_3d(deep)[..., : 3 if image.mode.startswith("RGB") else 1]
        return upright(colours, _orientation(image))


def upright_size(file: IO[bytes], decode: bool) -> tuple[int, int]:
    image = _pillow_image(file)
    if decode or _needs_decoding(image, file):
        image.load()
    return image.size if _orientation(image) > 4 else (image.height, image.width)


def samples_of(image: Image.Image) -> np.ndarray:
    """A Pillow image's values (H, W, bands), upright and without alpha."""
    image.load()
    is_plain = image.mode in ("RGB", "L", "I", "F") or image.mode.startswith("I;16")
    samples = np.array(image if is_plain else image.convert("RGB"))
    return upright(np.atleast_3d(samples), _orientation(image))


@cache
def _add_phone_formats() -> None:
    """Pillow has no HEIC, and conda's build has no AVIF."""
    Image.init()
    import pillow_avif  # noqa: F401
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)


def _pillow_image(file: IO[bytes]) -> Image.Image:
    formats = list(SUFFIXES)
    file.seek(4)
    if file.read(4) == b"ftyp":
        _add_phone_formats()
    else:
        formats = formats[:-2]
    image = Image.open(file, formats=formats)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _deep_samples(image: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    """The values of the files that Pillow would cut to 8 bits, or scale; None for the others."""
    decoder = str(image.tile[0].args) if getattr(image, "tile", None) else ""  # type: ignore[attr-defined]
    is_deep_png = image.format == "PNG" and ";16" in decoder
    is_deep_pnm = image.format == "PPM" and image.mode != "F" and _pnm_maximum(image) > 255
    is_jpeg2000 = image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "I;16")
    if not (is_deep_png or is_deep_pnm or is_jpeg2000):
        return None
    file.seek(0)
    data = file.read()
    if is_jpeg2000:
        return imagecodecs.jpeg2k_decode(data)
    if is_deep_png:
        return imagecodecs.png_decode(data)
    if (samples := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("the file is truncated")
    return np.atleast_3d(samples)[..., ::-1]


def _pnm_maximum(image: Image.Image) -> int:
    arguments = image.tile[0].args  # type: ignore[attr-defined]
    if image.mode == "I":
        return 65535
    return arguments[-1] if isinstance(arguments, tuple) else 255


def _needs_decoding(image: Image.Image, file: IO[bytes]) -> bool:
    """Whether only decoding tells that the file is whole, and which way up it is."""
    if (ending := _ENDINGS.get(image.format or "")) is None:
        return True
    reach = _PNG_EXIF_REACH if image.format == "PNG" else len(ending)
    file.seek(max(file.seek(0, os.SEEK_END) - reach, 0))
    tail = file.read()
    return not tail.endswith(ending) or any(name in tail for name in _PNG_EXIF_NAMES)


def _orientation(image: Image.Image) -> int:
    # The base method does not decode a PNG in search of EXIF data.
    has_tags = image.info.keys() & {"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"}
    value = Image.Image.getexif(image).get(ExifTags.Base.Orientation) if has_tags else 1
    return value if value in range(1, 9) else 1  # type: ignore[return-value]


def upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    return samples[::-1] if orientation in (3, 4, 7, 8) else samples
