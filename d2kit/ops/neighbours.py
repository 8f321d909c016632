"""Which of very many boxes meet, without a table of all pairs. Boxes are (..., 4) XYXY arrays."""

import numpy as np
import shapely


def meeting_pairs(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices into ``boxes`` and into ``others`` of each pair that touches or overlaps."""
    own, found = shapely.STRtree(shapely.box(*others.T)).query(shapely.box(*boxes.T))
    return own, found


def xyxy(boxes: np.ndarray) -> np.ndarray:
    """From COCO's x, y, width and height."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], -1)


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(-1)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The box that both cover; one of no area if there is none."""
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate(corners, -1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = area(intersection(a, b))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-9)
