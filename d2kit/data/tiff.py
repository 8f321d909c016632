"""TIFF files as pages of bands, read by windows.

tifffile names a file's axes. Y and X are the image, samples and channels are its bands, and every
other axis, such as time or depth, counts pages. Pyramids are read at their finest level.
"""

import math
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CACHE_BYTES = 2**28
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


class Stack:
    """Images of one size and type in a file. Its methods take one's number as ``page``."""

    def __init__(self, path: str, series: Any) -> None:
        self.path, self.keyframe = path, series.keyframe
        self.dtype, self.shape, axes = series.dtype, series.shape, series.axes
        self.offset = series.dataoffset  # None unless all is uncompressed and in one piece
        if axes == "QYX" and self.offset and self.shape[2] <= 16 < min(self.shape[:2]):
            axes = "YXS"  # tifffile saves an array of many bands as a page for each row.
        self.axes = axes
        self.size = self.shape[axes.index("Y")], self.shape[axes.index("X")]
        self._file_dtype = self.dtype.newbyteorder(series.parent.byteorder)
        self._decode: Callable[..., Any] = self.keyframe.decode
        self._tables = self.keyframe.jpegtables

        # Each band of each page, by its position among all that the file holds.
        others = [i for i, axis in enumerate(axes) if axis not in "YX"]
        of_bands = [n for n, i in enumerate(others) if axes[i] in "CS"]
        self._other_shape = [self.shape[i] for i in others]
        planes = np.arange(math.prod(self._other_shape)).reshape(self._other_shape)
        planes = np.moveaxis(planes, of_bands, range(-len(of_bands), 0))
        self.planes = planes.reshape(-1, math.prod(self._other_shape[n] for n in of_bands))
        extra = self.keyframe.extrasamples
        is_rgba = self.keyframe.photometric == PHOTOMETRIC.RGB and self.planes.shape[1] == 4
        if extra and extra[-1] in _ALPHA and (is_rgba or self.planes.shape[1] == 2):
            self.planes = self.planes[:, :-1]

        if self.offset:
            self.piece_pixels, end = 0, self.offset + series.nbytes
        else:
            self._pieces = [(page.dataoffsets, page.databytecounts) for page in series.pages]
            frame = self.keyframe
            self._piece_size = (
                (frame.tilelength, frame.tilewidth)
                if frame.is_tiled
                else (frame.rowsperstrip, frame.imagewidth)
            )
            self.piece_pixels = math.prod(self._piece_size)
            end = max(int(np.add(*pieces).max()) for pieces in self._pieces)
            piece_bytes = math.prod(frame.chunks) * self.dtype.itemsize
            self._piece = lru_cache(max(_CACHE_BYTES // piece_bytes, 4))(self._read_piece)
        if end > os.path.getsize(path):
            raise ValueError("the file is truncated")
        self.orientation = int(self.keyframe.tags.valueof("Orientation", 1))

    @property
    def holds_plain_values(self) -> bool:
        """False for palettes, inks and the like, whose values are not brightnesses."""
        frame = self.keyframe
        if frame.photometric == PHOTOMETRIC.YCBCR:
            return frame.compression == tifffile.COMPRESSION.JPEG  # Its decoder gives RGB.
        is_plain = frame.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        return frame.bitspersample > 8 or (is_plain and frame.bitspersample == 8)

    def read(self, planes: np.ndarray, rows: range, columns: range) -> np.ndarray:
        """(rows, columns, bands), for some of :attr:`planes`."""
        window = np.zeros((len(rows), len(columns), len(planes)), self.dtype)
        for band, plane in enumerate(planes):
            read = self._read_in_place if self.offset else self._read_by_pieces
            read(int(plane), rows, columns, window[..., band])
        if self.keyframe.photometric == PHOTOMETRIC.MINISWHITE and self.dtype.kind == "u":
            return (2**self.keyframe.bitspersample - 1) - window
        return window

    def _read_in_place(self, plane: int, rows: range, columns: range, out: np.ndarray) -> None:
        position = iter(np.unravel_index(plane, self._other_shape) if self._other_shape else ())
        spans = {"Y": slice(rows.start, rows.stop), "X": slice(columns.start, columns.stop)}
        index = tuple(spans[axis] if axis in spans else next(position) for axis in self.axes)
        out[:] = np.memmap(self.path, self._file_dtype, "r", self.offset or 0, self.shape)[index]

    def _read_by_pieces(self, plane: int, rows: range, columns: range, out: np.ndarray) -> None:
        separate, depth, _, _, together = self.keyframe.shaped
        layout = len(self._pieces), separate * depth, together
        page, layer, sample = np.unravel_index(plane, layout)
        height, width = self._piece_size
        down, across = math.ceil(self.size[0] / height), math.ceil(self.size[1] / width)
        for row in range(rows.start // height, math.ceil(rows.stop / height)):
            for column in range(columns.start // width, math.ceil(columns.stop / width)):
                piece = self._piece(int(page), (int(layer) * down + row) * across + column)
                if piece is None:  # A sparse file leaves out pieces that are all zero.
                    continue
                y, x = row * height - rows.start, column * width - columns.start
                part = piece[0, max(-y, 0) : len(rows) - y, max(-x, 0) : len(columns) - x, sample]
                out[max(y, 0) :, max(x, 0) :][: part.shape[0], : part.shape[1]] = part

    def _read_piece(self, page: int, index: int) -> np.ndarray | None:
        offsets, lengths = self._pieces[page]
        if not lengths[index]:
            return None
        with open(self.path, "rb") as file:
            file.seek(offsets[index])
            return self._decode(file.read(lengths[index]), index, jpegtables=self._tables)[0]


def pages_of(path: str | Path) -> list[tuple[Stack, np.ndarray]]:
    """Each page's stack and planes."""
    stat = os.stat(path)
    return _pages_of(os.path.abspath(path), (stat.st_size, stat.st_mtime_ns, stat.st_ino))


@lru_cache(1)  # A file's pages are read one after another.
def _pages_of(path: str, version: object) -> list[tuple[Stack, np.ndarray]]:
    with tifffile.TiffFile(path) as file:
        first, *rest = file.series
        # In scanners' formats, the other series are thumbnails and photographs of the label.
        if first.kind not in ("generic", "shaped", "ome"):
            rest = []
        rest = [series for series in rest if not series.keyframe.is_reduced]
        stacks = [Stack(path, series) for series in (first, *rest)]
    return [(stack, planes) for stack in stacks for planes in stack.planes]
