"""From scored boxes to detections, on padded tensors.

Shapes: N images, A boxes, K classes, D detections.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import batched_nms


def nms_candidates(limit: int) -> int:
    """How many of an image's best (box, class) pairs enter NMS. An object may take twenty."""
    return max(4096, 12 * limit)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Rows ``index`` (N, M) of ``values`` (N, A, C)."""
    if torch.jit.is_tracing():  # Not every runtime expands an index correctly.
        rows = index + torch.arange(index.shape[0])[:, None] * values.shape[1]
        return values.flatten(0, 1).index_select(0, rows.flatten()).view(*index.shape, -1)
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def clip(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """Clip ``boxes`` (N, A, 4) to the heights and widths ``image_sizes`` (N, 2)."""
    heights, widths = image_sizes[:, None].float().split(1, dim=2)
    return torch.minimum(boxes.clamp(min=0), torch.cat([widths, heights] * 2, 2))


def is_finite(values: Tensor) -> Tensor:
    """``Tensor.isfinite``, in operators that every runtime has."""
    return values.abs() < torch.inf


def library_nms(
    boxes: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int
) -> Tensor:
    """Which boxes (N, A) survive NMS within their row and group; at most ``limit`` a row.

    Args:
        boxes: (N, A, 4), each row in order of falling score.
        groups, valid: (N, A).
    """
    rows, count = valid.shape
    kept = []
    for row in range(int(rows)):
        index = valid[row].nonzero()[:, 0]
        rank = (count - index).float()
        survivors = index[batched_nms(boxes[row][index], rank, groups[row][index], threshold)]
        kept.append(torch.zeros_like(groups[row]).index_fill(0, survivors[:limit], 1))
    return torch.stack(kept) > 0


def _at_most(count: Any, most: int) -> Any:
    """While a graph is traced, a count that follows from a shape is a tensor."""
    return count.clamp(max=most) if isinstance(count, Tensor) else min(count, most)


def select_detections(
    boxes: Tensor, scores: Tensor, image_sizes: Tensor, score_thresh: float, nms_thresh: float,
    limit: int, nms: Callable[..., Tensor] = library_nms, candidates: int = 0,
) -> dict[str, Tensor]:  # fmt: skip
    """Threshold, clip and apply NMS by class.

    Args:
        boxes: (N, A, 4), or (N, A * K, 4) with a box for each class.
        scores: (N, A, K).
        nms: does what :func:`library_nms` does.
        candidates: above 0, how many pairs enter NMS, in place of :func:`nms_candidates`.

    Returns:
        "boxes" (N, D, 4), "scores" (N, D) falling, with -1 in empty slots, "classes" (N, D).
    """
    per_box, classes = int(scores.shape[1]), int(scores.shape[2])
    candidates = _at_most(scores.shape[1] * classes, candidates or nms_candidates(limit))
    scores, index = torch.where(scores > score_thresh, scores, -1).flatten(1).topk(candidates)
    labels = index % classes
    rows = (index - labels).div(classes, rounding_mode="trunc")  # Exact in any runtime.
    boxes = take(boxes, index if int(boxes.shape[1]) > per_box else rows)
    valid = (scores >= 0) & is_finite(boxes.sum(2))
    boxes = clip(boxes, image_sizes)
    keep = nms(boxes, labels, valid, nms_thresh, limit)
    scores, index = torch.where(keep, scores, -1).topk(_at_most(candidates, limit))
    boxes = torch.where(scores[..., None] >= 0, take(boxes, index), 0)
    return {"boxes": boxes, "scores": scores, "classes": labels.gather(1, index)}
