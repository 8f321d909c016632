"""Noticing ids that count from one where the data's count from zero, or the reverse.

Such ids are mostly valid ones, so they show only in where the boxes lie.
"""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
from pycocotools import mask as mask_util

from ..data.records import Split
from ..utils.errors import UserError
from .scoring import Result

_IMAGES = 500
_SURE_SHARE, _SURE_OBJECTS = 0.8, 4

logger = logging.getLogger(__name__)


def check_category_ids(path: Path, results: list[Result], split: Split) -> None:
    """Refuse results whose classes are plainly off by one, and warn of those that may be."""
    ids = [split.category_ids.get(name) for name in split.classes]
    used = {result["category_id"] for result in results}
    for shift, meant in _shifts(ids, used).items():
        pairs = _found_objects(results, split)
        right = [true for true, given in pairs if given == true]
        shifted = [true for true, given in pairs if meant[given] == true]
        if len(shifted) <= 2 * len(right):
            continue
        message = (
            f"{path}: its category ids seem to {_describe(shift)}: of {len(pairs):,} objects "
            f"found, {len(right):,} have the right class, and {len(shifted):,} would then. "
            f"Use the data's ids, {split.category_ids}, or give each result a category_name."
        )
        # A weak model may well call every object by one wrong name.
        several_classes = len(set(shifted)) > 1
        if several_classes and len(shifted) >= max(_SURE_SHARE * len(pairs), _SURE_OBJECTS):
            raise UserError(message)
        logger.warning(message)


def check_image_ids(path: Path, results: list[Result], split: Split) -> None:
    """Warn if the boxes fit the images with the neighbouring ids far better than their own."""
    used = {result["image_id"] for result in results}
    for shift, meant in _shifts(list(split.image_ids), used).items():
        moved = [result | {"image_id": meant[result["image_id"]]} for result in results]
        right, shifted = len(_found_objects(results, split)), len(_found_objects(moved, split))
        if shifted > max(2 * right, 1):
            logger.warning(
                f"{path}: its image ids seem to {_describe(shift)}: {right:,} objects are found, "
                f"and {shifted:,} would be then. Use the data's ids, or give each result a "
                "file_name."
            )


def _describe(shift: int) -> str:
    return "be one too high, as if counted from one" if shift > 0 else "be one too low"


def _shifts(ids: list[int | str | None], used: set[int]) -> dict[int, dict[int, int]]:
    """For each shift that keeps all ``used`` indices among ``ids``, the index that each means."""
    numbers = {i: int(str(key)) for i, key in enumerate(ids) if str(key).isdecimal()}
    index = {number: i for i, number in numbers.items()}
    return {
        shift: {i: index[numbers[i] - shift] for i in used}
        for shift in (1, -1)
        if used and all(i in numbers and numbers[i] - shift in index for i in used)
    }


def _found_objects(results: list[Result], split: Split) -> list[tuple[int, int]]:
    """For each object that is found, its class and that of the best-scoring box on it."""
    by_image = defaultdict(list)
    for result in results:
        by_image[result["image_id"]].append(result)
    pairs = []
    for image in list(by_image)[:_IMAGES]:
        objects = split.objects(image)
        if not len(objects):
            continue
        found = sorted(by_image[image], key=lambda result: -result["score"])
        boxes = np.array([r.get("bbox") or mask_util.toBbox(r["segmentation"]) for r in found])
        truth = split.boxes[objects]
        truth[:, 2:] -= truth[:, :2]
        overlapping = mask_util.iou(boxes, truth, [0] * len(truth)) >= 0.5
        for label, column in zip(split.labels[objects].tolist(), overlapping.T, strict=True):
            if column.any():
                pairs.append((label, found[column.argmax()]["category_id"]))
    return pairs
