"""From what a reader found to clean records. Every format's faults are handled here, once."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools import mask as mask_util

from ..ops import segmentations
from .images import probe_all, unread_pages
from .keypoints import Skeleton
from .raw import RawSplit
from .records import Blobs, Kind, Problem, Split

# A box may pass the image's edge by this many pixels, through rounding, without a report.
_EDGE_TOLERANCE = 1.01


def clean(raw: RawSplit, benchmark: str = "", with_images: bool = True) -> Split:
    """
    Args:
        benchmark: names a standard benchmark, whose boxes are left as they are.
        with_images: hold the records against the image files. Scoring results needs none.
    """
    raw = replace(raw, masks=list(raw.masks), problems=list(raw.problems))
    sizes = _sizes(raw, with_images)
    owners = np.array(raw.owners, np.int64)
    kinds = np.array(raw.kinds, np.int8)
    boxes = np.array(raw.boxes, np.float64).reshape(-1, 4)
    areas = np.array(raw.areas, np.float64)
    _clean_masks(raw, sizes, boxes, areas)
    keep = np.isfinite(boxes).all(1) if benchmark else _clean_boxes(raw, boxes, sizes[owners])
    labels = np.array(raw.labels, np.int64)
    if not benchmark:
        _drop_repeats(raw, np.column_stack([owners, boxes, kinds, labels]), keep)
    areas = np.where(areas >= 0, areas, (boxes[:, 2:] - boxes[:, :2]).prod(1))

    skeleton, keypoints = _clean_keypoints(raw)

    order = np.flatnonzero(keep)
    order = order[np.argsort(owners[order], kind="stable")]
    split = Split(
        files=raw.files,
        image_ids=raw.image_ids,
        sizes=sizes,
        offsets=np.searchsorted(owners[order], np.arange(len(raw.files) + 1)),
        boxes=boxes[order],
        labels=labels[order],
        kinds=kinds[order],
        areas=areas[order],
        masks=Blobs([raw.masks[i] for i in order.tolist()]),
        classes=list(raw.category_ids),
        category_ids=raw.category_ids,
        labelled=raw.labelled,
        benchmark=benchmark,
        problems=raw.problems,
        has_rotated_boxes=raw.has_rotated_boxes,
        skeleton=skeleton,
        keypoints=keypoints[order],
    )
    for image_id, count in Counter(map(str, raw.image_ids)).items():
        if count > 1:
            source = raw.sources[list(map(str, raw.image_ids)).index(image_id)]
            message = f"{count} images have this id; give each its own"
            split.problems.append(Problem(source, f"image {image_id}", message, "error"))
            break
    for file, count in Counter(raw.files).items():
        if count > 1:
            message = f"the image is listed {count} times, each time with only its own objects"
            split.problems.append(Problem(file, "", message))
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
        if with_images and (unread := unread_pages(raw.files[i])):
            raw.problems.append(Problem(raw.files[i], "", unread))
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


def _clean_keypoints(raw: RawSplit) -> tuple[Skeleton, np.ndarray]:
    """The skeleton and the points (O, K, 3). An object with fewer has the first ones."""
    given = {}
    for i, values in raw.keypoints.items():
        try:
            points = np.array(values, np.float64).reshape(-1, 3)
        except (TypeError, ValueError):
            raw.report(i, "the keypoints are not x, y and visibility; skipped, box kept")
            continue
        is_labelled = points[:, 2] > 0
        if not np.isfinite(points[is_labelled]).all():
            raw.report(i, "a keypoint is not a number; keypoints skipped, box kept")
        elif raw.skeleton and len(points) > len(raw.skeleton):
            count = f"{len(points)} keypoints, but {len(raw.skeleton)} are listed"
            raw.report(i, f"it has {count}; keypoints skipped, box kept")
        elif is_labelled.any():
            points[:, 2] = np.ceil(points[:, 2]).clip(max=2)
            given[i] = np.where(is_labelled[:, None], points, 0)
    skeleton = raw.skeleton or Skeleton.numbered(max(map(len, given.values()), default=0))
    keypoints = np.zeros((len(raw.owners), len(skeleton), 3))
    for i, points in given.items():
        keypoints[i, : len(points)] = points
    if short := [i for i, points in given.items() if len(points) < len(skeleton)]:
        count = f"{len(short):,} objects have fewer than {len(skeleton)} keypoints"
        raw.report(short[0], f"{count}, as this one has; theirs count as the first ones")
    return skeleton, keypoints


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
    if (finite & ~positive).sum() > max(10, len(given) / 2):
        message = "most boxes have no size; are corners given as a width and a height?"
        raw.problems.append(Problem(raw.sources[0], "", message, "error"))
    return keep


def _drop_repeats(raw: RawSplit, rows: np.ndarray, keep: np.ndarray) -> None:
    """Clear ``keep`` for repeated objects. ``rows`` (O, 7) has the image, box, kind and label."""
    order = np.flatnonzero(keep)
    order = order[np.lexsort(rows[order].T[::-1])]
    same_box = (rows[order[1:], :6] == rows[order[:-1], :6]).all(1)
    seen: set[tuple[Any, ...]] = set()
    for before, i in zip(order[:-1][same_box].tolist(), order[1:][same_box].tolist(), strict=True):
        seen.add((*rows[before], bytes(raw.masks[before])))
        if (*rows[i], bytes(raw.masks[i])) in seen:
            keep[i] = False
            raw.report(i, "it repeats another object of the image; dropped")
        elif raw.labels[i] != raw.labels[before] and not len(raw.masks[i]):
            other = list(raw.category_ids)[raw.labels[before]]
            raw.report(i, f"the same box is labelled with another class too ({other}); both kept")
