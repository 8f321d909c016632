"""From what a reader found to clean records. Every format's faults are handled here, once."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools import mask as mask_util

from ..ops import segmentations
from .images import Probe, probe_all
from .records import Blobs, Kind, Problem, Split

# A box may pass the image's edge by this many pixels, through rounding, without a report.
_EDGE_TOLERANCE = 1.01


def class_name(name: object) -> str:
    """Names that look alike are one class, whatever their spaces or their form of accents."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


@dataclass
class RawSplit:
    """What a reader found, as one list for each property of the images and of the objects."""

    category_ids: dict[str, int | str]  # by class name, in the order of `labels`
    files: list[str] = field(default_factory=list)
    image_ids: list[int | str] = field(default_factory=list)
    recorded_sizes: list[tuple[int, int]] = field(default_factory=list)  # 0 where unknown
    sources: list[str] = field(default_factory=list)  # each image's annotation file
    probes: list[Probe] | None = None  # if the reader has looked at the images already

    owners: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    boxes: Any = field(default_factory=list)  # XYXY; NaN takes the mask's bounds
    kinds: list[int] = field(default_factory=list)
    areas: list[float] = field(default_factory=list)  # NaN where unknown
    masks: list[Any] = field(default_factory=list)  # JSON bytes, or empty
    records: list[Any] = field(default_factory=list)  # how the source names each object
    describe: Callable[[Any], str] = str

    labelled: bool = True
    masks_trusted: bool = False
    problems: list[Problem] = field(default_factory=list)

    def add_image(
        self, file: object, image_id: int | str, source: object, size: tuple[int, int] = (0, 0)
    ) -> None:
        self.files.append(str(file))
        self.image_ids.append(image_id)
        self.sources.append(str(source))
        self.recorded_sizes.append(size)

    def add_object(
        self,
        record: str,
        label: int,
        box: Any,
        kind: Kind = Kind.OBJECT,
        mask: bytes = b"",
        area: float = np.nan,
    ) -> None:
        """Add an object to the last image."""
        self.owners.append(len(self.files) - 1)
        self.records.append(record)
        self.labels.append(label)
        self.boxes.append(box)
        self.kinds.append(kind)
        self.masks.append(mask)
        self.areas.append(area)

    def report(self, index: int, message: str) -> None:
        source = self.sources[self.owners[index]]
        self.problems.append(Problem(source, self.describe(self.records[index]), message))


def clean(raw: RawSplit, benchmark: str = "", with_images: bool = True) -> Split:
    """
    Args:
        benchmark: names a standard benchmark, whose boxes are left as they are.
        with_images: hold the records against the image files. Scoring results needs none.
    """
    sizes = _sizes(raw, with_images)
    owners = np.array(raw.owners, np.int64)
    kinds = np.array(raw.kinds, np.int8)
    boxes = np.array(raw.boxes, np.float64).reshape(-1, 4)
    areas = np.array(raw.areas, np.float64)
    _clean_masks(raw, sizes, boxes, areas)
    keep = np.isfinite(boxes).all(1) if benchmark else _clean_boxes(raw, boxes, sizes[owners])
    areas = np.where(areas >= 0, areas, (boxes[:, 2:] - boxes[:, :2]).prod(1))

    order = np.flatnonzero(keep)
    order = order[np.argsort(owners[order], kind="stable")]
    split = Split(
        files=raw.files,
        image_ids=raw.image_ids,
        sizes=sizes,
        offsets=np.searchsorted(owners[order], np.arange(len(raw.files) + 1)),
        boxes=boxes[order],
        labels=np.array(raw.labels, np.int64)[order],
        kinds=kinds[order],
        areas=areas[order],
        masks=Blobs([raw.masks[i] for i in order.tolist()]),
        classes=list(raw.category_ids),
        category_ids=raw.category_ids,
        labelled=raw.labelled,
        benchmark=benchmark,
        problems=raw.problems,
    )
    for image_id, count in Counter(map(str, raw.image_ids)).items():
        if count > 1:
            source = raw.sources[list(map(str, raw.image_ids)).index(image_id)]
            message = f"{count} images have this id; give each its own"
            split.problems.append(Problem(source, f"image {image_id}", message, "error"))
            break
    return split


def _sizes(raw: RawSplit, with_images: bool) -> np.ndarray:
    sizes = list(raw.recorded_sizes)
    probes = raw.probes or (probe_all(raw.files) if with_images else [])
    for i, (found, recorded) in enumerate(zip(probes, raw.recorded_sizes, strict=False)):
        if isinstance(found, str):
            if with_images:
                message = f"{found}; it is listed in {raw.sources[i]}"
                raw.problems.append(Problem(raw.files[i], "", message, "error"))
            continue
        if found != recorded and all(recorded):
            hint = " once turned upright by its EXIF tag" if found == recorded[::-1] else ""
            message = (
                f"the recorded size is {recorded[1]} x {recorded[0]}, but the image is "
                f"{found[1]} x {found[0]}{hint}; correct the labels or the image"
            )
            raw.problems.append(Problem(raw.sources[i], raw.files[i], message, "error"))
        sizes[i] = found
    return np.array(sizes, np.int64).reshape(-1, 2)


def _clean_masks(raw: RawSplit, sizes: np.ndarray, boxes: np.ndarray, areas: np.ndarray) -> None:
    """Drop what cannot be used of each mask, and fill missing boxes and areas from the rest."""
    if raw.masks_trusted:
        return
    image_sizes = [(height, width) for height, width in sizes.tolist()]
    absent = []
    for i, (blob, owner) in enumerate(zip(raw.masks, raw.owners, strict=True)):
        fault = ""
        if len(blob):
            raw.masks[i], fault = segmentations.repair(blob, image_sizes[owner])
        if fault:
            raw.report(i, fault)
        elif not len(raw.masks[i]):
            absent.append(i)
    if any(map(len, raw.masks)):
        for i in absent:
            if raw.kinds[i] <= Kind.DIFFICULT:
                raw.report(i, "no polygon or RLE, though others have one; mask skipped, box kept")

    for i in np.flatnonzero(np.isnan(areas) | np.isnan(boxes[:, 0])).tolist():
        size = image_sizes[raw.owners[i]]
        if len(raw.masks[i]) and all(size):
            rle = segmentations.to_rle(segmentations.parse(raw.masks[i]), *size)
            if np.isnan(areas[i]):
                areas[i] = mask_util.area(rle)
            if np.isnan(boxes[i, 0]):
                x, y, width, height = mask_util.toBbox(rle)
                boxes[i] = x, y, x + width, y + height


def _clean_boxes(raw: RawSplit, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Clip ``boxes`` (O, 4) to ``sizes`` (O, 2) in place, and return which to keep."""
    given = boxes.copy()
    limits = np.tile(np.where(sizes > 0, sizes, np.inf)[:, ::-1], 2)
    np.clip(boxes, 0, limits, out=boxes)
    finite = np.isfinite(given).all(1)
    positive = (given[:, 2:] > given[:, :2]).all(1)
    inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
    moved = (np.abs(np.nan_to_num(given - boxes)) > _EDGE_TOLERANCE).any(1)
    for which, message in (
        (~finite, "the box is missing or not a number; object dropped"),
        (finite & ~positive, "the box has zero or negative size; object dropped"),
        (finite & positive & ~inside, "the box lies outside the image; object dropped"),
        (finite & inside & moved, "the box passes the image's edge; clipped"),
    ):
        for i in np.flatnonzero(which):
            raw.report(int(i), f"{message} (corners {given[i].round(1).tolist()})")
    keep = finite & inside
    if keep.any() and given[keep].max() <= 1.001 and (given[keep] % 1).any():
        message = "every box lies within 0..1; this format takes pixels, not fractions"
        raw.problems.append(Problem(raw.sources[0], "", message, "error"))
    return keep
