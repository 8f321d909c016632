"""Matching, sampling and selection of padded boxes.

Shapes: N images, A boxes, G object slots, K classes, D detections.
"""

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, pairwise_iou
from torch import Tensor

from diagnet_d2 import selection
from diagnet_d2.selection import clip, is_finite, take

from . import plain
from .dispatch import constant, has_kernels

__all__ = [
    "clip",
    "is_finite",
    "match",
    "move",
    "nms",
    "regression_loss",
    "sample",
    "select_detections",
    "take",
]

# The NMS kernel holds a whole row in one block.
MAX_KERNEL_BOXES = 2**14


def nms(boxes: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int) -> Tensor:
    """Which boxes (N, A) survive NMS within their row and group. Those beyond a row's best
    ``limit`` may be dropped.

    Args:
        boxes: (N, A, 4), each row in order of falling score.
        groups, valid: (N, A).
    """
    if plain.is_wanted():
        return plain.nms(boxes, groups, valid, threshold)
    rows, count = valid.shape
    if has_kernels(boxes.device) and count <= MAX_KERNEL_BOXES:
        from . import kernels

        keep = torch.zeros(rows, count, dtype=torch.int8, device=boxes.device)
        block = max(1 << (count - 1).bit_length(), 128)
        kernels.nms[(rows,)](
            boxes.contiguous(), groups.contiguous(), valid.contiguous().view(torch.int8), keep,
            count, threshold, limit, block, num_warps=min(max(block // 256, 4), 32),
        )  # fmt: skip
        return keep.view(torch.bool)
    return selection.library_nms(boxes, groups, valid, threshold, limit)


def match(
    boxes: Tensor, gt_boxes: Tensor, counts: Tensor, matcher: Matcher
) -> tuple[Tensor, Tensor]:
    """What ``matcher`` gives for each image: the slots (N, A) and labels (N, A) of the boxes.

    Args:
        boxes: (N, A, 4), or (1, A, 4) if all images share them.
        gt_boxes: (N, G, 4), of which the first ``counts`` (N,) are objects.
    """
    n, count, device = len(gt_boxes), boxes.shape[1], boxes.device
    if not has_kernels(device):
        results = [
            matcher(pairwise_iou(Boxes(gt[:used]), Boxes(own)))
            for gt, used, own in zip(
                gt_boxes, counts.tolist(), boxes.expand(n, -1, -1), strict=True
            )
        ]
        return torch.stack([r[0] for r in results]), torch.stack([r[1] for r in results])

    from . import kernels

    gt_best = gt_boxes.new_zeros(gt_boxes.shape[:2])
    ious = boxes.new_empty(n, count)
    matches = torch.empty_like(ious, dtype=torch.int64)
    closest = torch.zeros_like(ious, dtype=torch.int8)
    boxes, gt_boxes = boxes.contiguous(), gt_boxes.contiguous()
    image_stride = 4 * count if len(boxes) > 1 else 0
    passes = (False, True) if matcher.allow_low_quality_matches else (False,)
    for second_pass in passes:
        # Without fused multiply-add, IoUs tie exactly where Detectron2's do.
        kernels.match[(-(-count // 1024), n)](
            boxes, gt_boxes, counts, gt_best, ious, matches, closest, count, gt_boxes.shape[1],
            image_stride, second_pass, 1024, enable_fp_fusion=False,
        )  # fmt: skip
    labels = torch.full_like(closest, matcher.labels[0])
    for threshold, label in zip(matcher.thresholds[1:-1], matcher.labels[1:], strict=True):
        labels.masked_fill_(ious >= threshold, label)
    return matches, labels.masked_fill_(closest.view(torch.bool), 1)


def sample(labels: Tensor, count: int, positive_fraction: float) -> tuple[Tensor, Tensor]:
    """Draw as Detectron2's ``subsample_labels`` does, from ``labels`` (N, A) of 1, 0 and -1.

    Returns:
        Indices (N, S) and their labels, positives first and -1 in slots left empty.
    """
    luck = torch.rand(labels.shape, device=labels.device)
    wanted = min(int(count * positive_fraction), labels.shape[1])
    best, positives = torch.where(labels == 1, luck + 2, -1).topk(wanted, sorted=False)
    priority = torch.where(labels == 0, luck, -1)
    priority.scatter_(1, positives, torch.maximum(best, priority.gather(1, positives)))
    drawn, index = priority.topk(min(count, labels.shape[1]))
    return index, torch.where(drawn < 0, -1, (drawn >= 2).long())


def regression_loss(
    deltas: Tensor, boxes: Tensor, targets: Tensor, used: Tensor, transform: Box2BoxTransform,
    beta: float,
) -> Tensor:  # fmt: skip
    """Smooth L1 of ``deltas`` (..., 4) that move ``boxes`` to ``targets``, summed where ``used``.

    ``transform.get_deltas`` computes the same targets, but reads a check back to the host.
    """
    size, target_size = boxes[..., 2:] - boxes[..., :2], targets[..., 2:] - targets[..., :2]
    shift = (targets[..., :2] + target_size / 2 - boxes[..., :2] - size / 2) / size
    wanted = torch.cat([shift, (target_size / size).log()], dim=-1)
    wanted = wanted * constant(tuple(transform.weights), boxes.device)
    wanted = torch.where(used[..., None], wanted, 0)
    errors = torch.nn.functional.smooth_l1_loss(deltas.float(), wanted, reduction="none", beta=beta)
    return (errors * used[..., None]).sum()


def move(boxes: Tensor, deltas: Tensor, transform: Box2BoxTransform) -> Tensor:
    """``boxes`` (N, A, 4) moved by ``deltas`` (N, A, K, 4), as (N, A * K, 4).

    ``transform.apply_deltas`` computes the same, in strided slices that not every runtime has.
    """
    start, end = boxes[:, :, None].split(2, dim=3)
    shift, growth = (deltas.float() / constant(tuple(transform.weights), boxes.device)).split(2, 3)
    centre = (start + end) / 2 + shift * (end - start)
    half = growth.clamp(max=transform.scale_clamp).exp() * (end - start) / 2
    return torch.cat([centre - half, centre + half], 3).flatten(1, 2)


def select_detections(
    boxes: Tensor, scores: Tensor, image_sizes: Tensor, score_thresh: float, nms_thresh: float,
    limit: int, lowest: float = 0,
) -> dict[str, Tensor]:  # fmt: skip
    """``diagnet_d2``'s, with this module's NMS. Scores under ``lowest`` may be left out."""
    score_thresh, candidates = max(score_thresh, 0.999 * lowest), 0
    if plain.is_wanted():
        candidates = plain.nms_candidates(limit)
    elif lowest:  # Sorting is the main cost, and few pairs are over such a threshold.
        passing = int((scores > score_thresh).sum((1, 2)).max())
        candidates = min(max(passing, limit), selection.nms_candidates(limit))
    limits = score_thresh, nms_thresh, limit
    return selection.select_detections(boxes, scores, image_sizes, *limits, nms, candidates)
