"""COCO segmentations, polygons and RLE alike, without a full-size bitmap."""

from typing import Any

import msgspec
import numpy as np
from pycocotools import mask as mask_util


class Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


Segmentation = list[list[float]] | Rle
_DECODER = msgspec.json.Decoder(list[list[float]] | Rle | None, strict=False)
_FLAT_DECODER = msgspec.json.Decoder(list[float], strict=False)


def parse(blob: bytes) -> Segmentation:
    """A segmentation that :func:`repair` has passed."""
    return _DECODER.decode(blob)


def repair(blob: Any, size: tuple[int, int]) -> tuple[Any, str]:
    """The usable part of a segmentation's JSON (empty if none), and what was wrong with it."""
    try:
        mask = _DECODER.decode(blob)
    except msgspec.ValidationError:
        try:
            return repair(msgspec.json.encode([_FLAT_DECODER.decode(blob)]), size)
        except msgspec.ValidationError:
            return b"", "the segmentation is neither polygons nor RLE; mask skipped, box kept"
    if not mask:
        return b"", ""
    if isinstance(mask, Rle):
        if mask.size != size and all(size):
            return b"", f"the RLE is of size {mask.size}, the image {size}; mask skipped, box kept"
        counts = run_lengths(mask)
        if counts.sum() != mask.size[0] * mask.size[1] or counts.min() < 0 or len(counts) < 2:
            return b"", "the RLE is empty or does not fill its size; mask skipped, box kept"
        return blob, ""
    usable = [p for p in mask if len(p) >= 6 and len(p) % 2 == 0]
    if len(usable) == len(mask):
        return blob, ""
    if usable:
        return msgspec.json.encode(usable), "a polygon lacks 3 whole points; that part skipped"
    return b"", "the polygon lacks 3 whole points; mask skipped, box kept"


def run_lengths(rle: Rle) -> np.ndarray:
    """Alternating lengths of background and object, in column order."""
    if not isinstance(rle.counts, str):
        return np.array(rle.counts or [0], np.int64)
    # Five bits a character, lowest first; 0x20 continues a number and a last 0x10 is its sign.
    chars = np.frombuffer(rle.counts.encode() or b"0", np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(chars[:-1] & 0x20 == 0).tolist() + [len(chars) - 1]
    lengths = np.diff(last, prepend=-1)
    starts = last - lengths + 1
    shifts = 5 * (np.arange(len(chars)) - np.repeat(starts, lengths))
    counts = np.add.reduceat((chars & 0x1F) << shifts, starts)
    counts -= (chars[last] >> 4 & 1) << 5 * lengths
    # From the fourth on, each is stored as its difference from the one two before.
    counts[1::2] = counts[1::2].cumsum()
    counts[2::2] = counts[2::2].cumsum()
    return counts


def from_edges(edges: np.ndarray, height: int, width: int) -> dict[str, Any]:
    """COCO's compressed RLE, from the sorted column-order positions at which the mask flips."""
    twice = np.flatnonzero(edges[1:] == edges[:-1])
    edges = np.delete(edges, np.concatenate([twice, twice + 1])) if len(twice) else edges
    total = height * width
    bounds = np.concatenate([[0], edges[edges < total], [total]])
    return to_rle(Rle((height, width), (bounds[1:] - bounds[:-1]).tolist()), height, width)


def to_rle(mask: Segmentation, height: int, width: int) -> dict[str, Any]:
    """COCO's compressed RLE, as it is written in JSON."""
    if not isinstance(mask, Rle):
        rle = mask_util.merge(mask_util.frPyObjects(mask, height, width))
    elif isinstance(mask.counts, str):
        return {"size": list(mask.size), "counts": mask.counts}
    else:
        rle = mask_util.frPyObjects({"size": mask.size, "counts": mask.counts}, *mask.size)
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def rasterize(mask: Segmentation, box: np.ndarray, height: int, width: int) -> np.ndarray:
    """The part of ``mask`` inside an XYXY ``box``, as (height, width) uint8."""
    scale = np.array([width, height]) / np.maximum(box[2:] - box[:2], 0.1)
    if not isinstance(mask, Rle):
        # Far-off points are pulled in, since rasterising takes memory by the edge's length.
        polygons = [
            ((np.reshape(p, (-1, 2)) - box[:2]) * scale).clip(-1e5, 1e5).ravel() for p in mask
        ]
        return mask_util.decode(mask_util.merge(mask_util.frPyObjects(polygons, height, width)))
    xs = (box[0] + (np.arange(width) + 0.5) / scale[0]).astype(np.int64).clip(0, mask.size[1] - 1)
    ys = (box[1] + (np.arange(height) + 0.5) / scale[1]).astype(np.int64).clip(0, mask.size[0] - 1)
    runs = np.searchsorted(run_lengths(mask).cumsum(), xs[:, None] * mask.size[0] + ys, "right")
    return (runs.T & 1).astype(np.uint8)
