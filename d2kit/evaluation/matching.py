"""Which object each detection claims, for VOC's metric and the report. COCO's AP is hotcoco's.

Shapes: D detections of one image, best first; O its objects.
"""

import numpy as np
from pycocotools import mask as mask_util

from ..data.records import Kind, Split
from ..ops.neighbours import xyxy
from .crowded import MAX_PAIRS, parts


def xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def overlaps(split: Split, objects: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """IoU (D, O) of XYWH ``boxes``; for a crowd, the share of the box that lies in it."""
    crowds = (split.kinds[objects] >= Kind.CROWD).tolist()
    ious = mask_util.iou(boxes, xywh(split.boxes[objects]), crowds)
    return np.reshape(ious, (len(boxes), len(objects)))


def claim(merit: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """For each row of ``merit`` (D, O) in turn, its best free column above 0, or -1.

    Args:
        shared: (O,) the columns that stay free however often they are claimed.
    """
    claimed, free = np.full(len(merit), -1), np.ones(merit.shape[1], bool)
    for row in np.flatnonzero(merit.any(1)):
        options = np.where(free, merit[row], 0)
        if options.any():
            claimed[row] = best = options.argmax()
            free[best] = shared[best]
    return claimed


def match_image(
    split: Split,
    index: int,
    boxes: np.ndarray,
    labels: np.ndarray,
    threshold: float,
    across_classes: bool,
) -> np.ndarray:
    """The object that each detection claims by COCO's rule, or -1.

    Args:
        across_classes: detections that are left over then claim objects of other classes.
    """
    objects = split.objects(index)
    if len(objects) * len(boxes) <= MAX_PAIRS:
        return _match(split, objects, boxes, labels, threshold, across_classes)
    of_objects, of_boxes = parts(split.boxes[objects], xyxy(boxes), boxes[:, 2:].prod(1))
    claimed = np.full(len(boxes), -1)
    for part in np.unique(of_boxes):
        own, among = of_boxes == part, objects[of_objects == part]
        claimed[own] = _match(split, among, boxes[own], labels[own], threshold, across_classes)
    return claimed


def _match(
    split: Split,
    objects: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    threshold: float,
    across_classes: bool,
) -> np.ndarray:
    kinds, ious = split.kinds[objects], overlaps(split, objects, boxes)
    counted = kinds == Kind.OBJECT
    # An object that counts is preferred to any that does not.
    merit = np.where(ious >= threshold, np.where(counted, ious + 1, ious), 0)
    of_its_class = (labels[:, None] == split.labels[objects]) | (kinds == Kind.IGNORE)
    shared = kinds >= Kind.CROWD
    claimed = claim(np.where(of_its_class, merit, 0), shared)
    if across_classes:
        missed = counted & ~np.isin(np.arange(len(objects)), claimed)
        left_over = np.where((claimed < 0)[:, None] & missed, merit, 0)
        claimed = np.where(claimed < 0, claim(left_over, shared), claimed)
    return np.append(objects, -1)[claimed]
