"""A small record of each image's content, from decoding it once: also whether it can be decoded."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image

from ..utils.errors import UserError
from ..utils.files import valid_text
from .file_cache import Job, cached
from .images import MAX_PIXELS, Pixels, Probe, open_image, probe, shrunk
from .levels import Levels

SIDE = 24
_QUICK_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
_NO_SIGNS = bytes(2 * SIDE * SIDE // 8)


class Fingerprint(msgspec.Struct, array_like=True, gc=False):
    probe: Probe
    digest: bytes = b""  # of the file; empty if it cannot be read
    signs: bytes = _NO_SIGNS  # bits: where it is brighter than nearby, then where it is darker


class Fingerprints(dict[str, Fingerprint]):
    """By file."""

    def probe_all(self, root: Path, files: Sequence[str]) -> list[Probe]:
        """Add those of the dataset in ``root`` that are new, and return the probes of all."""
        jobs = [(file,) for file in dict.fromkeys(files) if file not in self]
        results = cached("images-2", root, jobs, _fingerprint, "Reading images") if jobs else []
        decode = msgspec.msgpack.Decoder(Fingerprint).decode
        for job, result in zip(jobs, results, strict=True):
            known = decode(result)
            # What could not be read may have been mended otherwise, as by a new codec.
            self[job[0]] = known if known.digest else decode(_fingerprint(job))
        return [self[file].probe for file in files]


def _fingerprint(job: Job) -> bytes:
    path = job[0]
    try:
        size, digest, grey = _quickly(path)
    except Exception:  # The general reader either can, or names the cause.
        try:
            image = _any_image(path)
            grey = cv2.cvtColor(shrunk(image, 8 * SIDE), cv2.COLOR_RGB2GRAY)
        except UserError as error:
            fault = valid_text(str(error).removeprefix(f"{path}: "))
            return msgspec.msgpack.encode(Fingerprint(fault))
        size = image.shape[0], image.shape[1]
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha1").digest()
    return msgspec.msgpack.encode(Fingerprint(size, digest, _signs(grey)))


def _any_image(path: str) -> Pixels:
    try:
        return open_image(path)
    except UserError:  # Its bands may have to be chosen.
        return open_image(path, Levels(bands=(0,)))


def _quickly(path: str) -> tuple[Probe, bytes, np.ndarray]:
    """For the usual files. A JPEG is decoded at an eighth of its size where that is enough."""
    if not path.lower().endswith(_QUICK_SUFFIXES):
        raise ValueError
    with open(path, "rb", buffering=0) as file:
        data = file.readall()
    image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "WEBP"))
    size = image.height, image.width
    if image.mode not in ("RGB", "RGBA", "L", "P") or image.height * image.width > MAX_PIXELS:
        raise ValueError
    image.draft("L", (4 * SIDE, 4 * SIDE))
    grey = np.asarray(image if image.mode == "L" else image.convert("L"))
    may_be_turned = any("exif" in key or "xmp" in key for key in map(str, image.info))
    return probe(path) if may_be_turned else size, hashlib.sha1(data).digest(), grey


def _signs(grey: np.ndarray) -> bytes:
    small = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    detail = cv2.subtract(small, cv2.blur(small, (3, 3))).ravel()
    # A low bar, so that grain counts as much as edges do: it tells two shots of one scene apart.
    sizes = np.abs(detail)
    sizes.partition(SIDE * SIDE // 3)
    bar = max(float(sizes[SIDE * SIDE // 3]), 0.3)
    return np.packbits(np.concatenate([detail > bar, detail < -bar])).tobytes()
