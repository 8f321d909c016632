"""A small record of each image's content, from decoding it once: also whether it can be decoded."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..utils.errors import UserError
from .file_cache import Job, cached
from .images import MAX_PIXELS, Pixels, open_image, shrunk
from .levels import Levels

SIDE = 24
_DIGEST_BYTES = 12
_SIGNS_BYTES = 2 * SIDE * SIDE // 8
_QUICK_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
_FAULT = b"!"


@dataclass
class Fingerprints:
    digests: list[bytes]  # of the files; empty where one cannot be read
    signs: (
        np.ndarray
    )  # (I, 2 * SIDE * SIDE / 8) bits: where it is brighter, then darker, than nearby
    faults: dict[str, str]  # by file


def fingerprint_all(root: Path, files: Sequence[str]) -> Fingerprints:
    results = cached("images-1", root, [(file,) for file in files], _fingerprint, "Reading images")
    size, blank = _DIGEST_BYTES + _SIGNS_BYTES, bytes(_SIGNS_BYTES)
    digests, signs, faults = [], [], {}
    for file, result in zip(files, results, strict=True):
        is_fault = result.startswith(_FAULT)
        if is_fault:
            faults[file] = result[1:].decode()
        digests.append(b"" if is_fault else result[1 : 1 + _DIGEST_BYTES])
        signs.append(blank if is_fault else result[1 + _DIGEST_BYTES : 1 + size])
    return Fingerprints(
        digests, np.frombuffer(b"".join(signs), np.uint8).reshape(-1, _SIGNS_BYTES), faults
    )


def _fingerprint(job: Job) -> bytes:
    path = job[0]
    try:
        digest, grey = _quickly(path)
    except Exception:  # The general reader either can, or names the cause.
        try:
            grey = cv2.cvtColor(shrunk(_any_image(path), 8 * SIDE), cv2.COLOR_RGB2GRAY)
        except UserError as error:
            return _FAULT + str(error).removeprefix(f"{path}: ").encode(errors="replace")
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha1").digest()
    return b"=" + digest[:_DIGEST_BYTES] + _signs(grey)


def _any_image(path: str) -> Pixels:
    try:
        return open_image(path)
    except UserError:  # Its bands may have to be chosen.
        return open_image(path, Levels(bands=(0,)))


def _quickly(path: str) -> tuple[bytes, np.ndarray]:
    """For the usual files. A JPEG is decoded at an eighth of its size where that is enough."""
    if not path.lower().endswith(_QUICK_SUFFIXES):
        raise ValueError
    with open(path, "rb", buffering=0) as file:
        data = file.readall()
    image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "BMP", "WEBP"))
    if image.mode not in ("RGB", "RGBA", "L", "P") or image.width * image.height > MAX_PIXELS:
        raise ValueError
    image.draft("L", (4 * SIDE, 4 * SIDE))
    grey = image if image.mode == "L" else image.convert("L")
    return hashlib.sha1(data).digest(), np.asarray(grey)


def _signs(grey: np.ndarray) -> bytes:
    small = cv2.resize(grey.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    detail = cv2.subtract(small, cv2.blur(small, (3, 3))).ravel()
    # A low bar, so that grain counts as much as edges do: it tells two shots of one scene apart.
    sizes = np.abs(detail)
    sizes.partition(SIDE * SIDE // 3)
    bar = max(float(sizes[SIDE * SIDE // 3]), 0.3)
    return np.packbits(np.concatenate([detail > bar, detail < -bar])).tobytes()
