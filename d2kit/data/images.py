"""The one way that images are read: upright, and as 8-bit RGB under a run's :class:`Levels`."""

import logging
import multiprocessing
import os
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ..utils.errors import UserError
from . import decoding, tiff
from .decoding import MAX_PIXELS
from .levels import Extent, Levels, as_rgb
from .resampling import resample

MAX_TIFF_PIXELS = 2**30  # if it can be read by windows
TOO_LARGE = f"is over the limit of {MAX_PIXELS:,} pixels; save it as an upright, tiled TIFF"
_WINDOWS_FROM = 2**24
IMAGE_SUFFIXES = frozenset(suffix for suffixes in decoding.SUFFIXES.values() for suffix in suffixes)

# Upright height and width, or why the image cannot be used.
Probe = tuple[int, int] | str

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It logs the faults that it then raises.


class WindowedImage:
    """A large TIFF page. Slicing it by rows and columns reads that window, as (H, W, 3) uint8."""

    def __init__(self, path: str | Path, levels: Levels, page: int = 0) -> None:
        self._arguments = path, levels, page
        self._stack, planes = _tiff_pages(path, levels)[page]
        self._planes = planes[levels.chosen_bands(len(planes), path)]
        self.shape = (*self._stack.size, 3)
        is_deep = self._stack.dtype != np.uint8
        self._range = levels.range_for(self.some_samples(), path) if is_deep else None

    def __reduce__(self) -> tuple:
        return WindowedImage, self._arguments

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (range(n)[part] for n, part in zip(self.shape, window, strict=False))
        with _naming_faults(self._arguments[0]):
            return as_rgb(self._stack.read(self._planes, rows, columns), self._range)

    def some_samples(self) -> np.ndarray:
        """The stored values of small windows all over the image."""
        rows, columns = (
            [range(n)[start : start + 64] for start in np.linspace(0, n, 8, False, dtype=int)]
            for n in self.shape[:2]
        )
        parts = [self._stack.read(self._planes, ys, xs) for ys in rows for xs in columns]
        return np.concatenate([part.reshape(-1, 1, part.shape[2]) for part in parts], 0)


Pixels = np.ndarray | WindowedImage


def open_image(path: str | Path, levels: Levels | None = None, page: int = 0) -> Pixels:
    """(H, W, 3) uint8, or for a large TIFF something that is sliced alike."""
    levels = levels or Levels()
    with _naming_faults(path):
        if _is_read_by_windows(path, levels, page):
            return WindowedImage(path, levels, page)
        return levels.convert(_samples(path, levels, page), path)


def read_image(path: str | Path, levels: Levels | None = None, page: int = 0) -> np.ndarray:
    """:func:`open_image`, for callers that need all pixels at once."""
    image = open_image(path, levels, page)
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise UserError(f"{path}: this needs an image of at most {MAX_PIXELS:,} pixels")
    return image[:, :]


def extent_of(path: str | Path, levels: Levels) -> Extent | None:
    """The values of an image's chosen bands; None if they have 8 bits."""
    with _naming_faults(path):
        if _is_read_by_windows(path, levels, 0):
            samples = WindowedImage(path, levels).some_samples()
        else:
            samples = _samples(path, levels, 0)
            samples = samples[..., levels.chosen_bands(samples.shape[2], path)]
    return None if samples.dtype == np.uint8 else Extent.of(samples)


def shrunk(image: Pixels, longest: int) -> np.ndarray:
    """The image with a longer side of ``longest``."""
    height, width = (max(round(n * longest / max(image.shape[:2])), 1) for n in image.shape[:2])
    return resample(image, (height, width), (0, 0, width, height))


def count_pages(path: str | Path, levels: Levels) -> int:
    """1 for all but a TIFF, and for a file that cannot be read."""
    if os.path.splitext(path)[1].lower() not in decoding.SUFFIXES["TIFF"]:
        return 1
    try:
        with _naming_faults(path):
            return len(_tiff_pages(path, levels))
    except UserError:
        return 1


def unread_pages(path: str | Path) -> str:
    """What to tell a user who has labelled this image; empty if it has one page."""
    if (pages := count_pages(path, Levels())) == 1:
        return ""
    return (
        f"only the first of its {pages} pages is trained on and scored; save each labelled page "
        "as a file, or if the pages are bands, choose among them with INPUT.BANDS"
    )


def probe(path: str, decode: bool = False) -> Probe:
    """Read the header, and the pixels only if asked or if the file does not end as it should."""
    try:
        with _naming_faults(path), open(path, "rb") as file:
            if file.read(4) in tiff.SIGNATURES:
                stack, _ = _tiff_pages(path, Levels())[0]
                if decode:
                    image = open_image(path, Levels(bands=(0,)))
                    for top in range(0, image.shape[0], 1024):
                        image[top : top + 1024, :]
                return stack.size[::-1] if stack.orientation > 4 else stack.size
            return decoding.upright_size(file, decode)
    except UserError as error:
        return str(error).removeprefix(f"{path}: ")


def process_pool(workers: int) -> ProcessPoolExecutor:
    """Forked, since any other start would run the caller's script again in each worker."""
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))


def probe_all(paths: Sequence[str], decode: bool = False) -> list[Probe]:
    work = partial(probe, decode=decode)
    if len(paths) < (200 if decode else 5000):
        return list(map(work, paths))
    with process_pool(min(usable_cores(), 16)) as pool:
        return list(pool.map(work, paths, chunksize=50 if decode else 1000))


@contextmanager
def _naming_faults(path: str | Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{path}: the image {TOO_LARGE}") from None
    except FileNotFoundError:
        raise UserError(f"{path}: the image is missing") from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{path}: the image cannot be read (not an image)") from None
    except (
        OSError, SyntaxError, ValueError, RuntimeError, LookupError, EOFError, ArithmeticError,
        TypeError, struct.error,
    ) as error:  # fmt: skip
        raise UserError(f"{path}: the image cannot be read ({str(error).strip()})") from None


def _is_tiff(path: str | Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) in tiff.SIGNATURES


def _tiff_pages(path: str | Path, levels: Levels) -> list[tuple[tiff.Stack, np.ndarray]]:
    """Where bands are asked of a stack of grey pages, those are the bands of one page."""
    pages = tiff.pages_of(path)
    for stack in {stack for stack, _ in pages}:
        pixels = stack.size[0] * stack.size[1]
        if pixels > MAX_TIFF_PIXELS:
            raise UserError(
                f"{path}: the image is over the limit of {MAX_TIFF_PIXELS:,} pixels; divide it"
            )
        if pixels > MAX_PIXELS and not _has_windows(stack):
            raise Image.DecompressionBombError
    stack, planes = pages[0]
    if levels.bands and len(planes) == 1 and len(stack.planes) > 1:
        return [(stack, stack.planes[:, 0])]
    return pages


def _has_windows(stack: tiff.Stack) -> bool:
    is_upright = stack.orientation == 1
    return stack.holds_plain_values and is_upright and stack.piece_pixels <= _WINDOWS_FROM


def _is_read_by_windows(path: str | Path, levels: Levels, page: int) -> bool:
    if not _is_tiff(path):
        return False
    stack, _ = _tiff_pages(path, levels)[page]
    return _has_windows(stack) and stack.size[0] * stack.size[1] > _WINDOWS_FROM


def _samples(path: str | Path, levels: Levels, page: int) -> np.ndarray:
    if _is_tiff(path):
        stack, planes = _tiff_pages(path, levels)[page]
        if stack.holds_plain_values:
            return decoding.upright(stack.read(planes, *map(range, stack.size)), stack.orientation)
    return decoding.read(path, page)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def list_files(folder: Path, suffixes: frozenset[str] | None = IMAGE_SUFFIXES) -> list[Path]:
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
            if not name.startswith(".")
            and (suffixes is None or os.path.splitext(name)[1].lower() in suffixes)
        ]
    return found
