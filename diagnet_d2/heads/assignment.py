"""Task-aligned assignment (Feng et al., TOOD, ICCV 2021), for a whole padded batch.

Shapes: B images, G padded boxes an image, A points, K classes.
"""

import torch
from torch import Tensor


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of XYXY boxes (..., 4), broadcast against each other."""
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    overlap = width.clamp(min=0) * height.clamp(min=0)
    area_a = (a[..., 2] - a[..., 0]) * (a[..., 3] - a[..., 1])
    area_b = (b[..., 2] - b[..., 0]) * (b[..., 3] - b[..., 1])
    return overlap / (area_a + area_b - overlap).clamp(min=1e-9)


@torch.no_grad()
def assign(
    scores: Tensor,
    boxes: Tensor,
    points: Tensor,
    gt_boxes: Tensor,
    gt_classes: Tensor,
    min_side: float,
    topk: int = 10,
    alpha: float = 0.5,
    beta: float = 6.0,
) -> tuple[Tensor, Tensor]:
    """Give each box its ``topk`` inner points by ``score^alpha * IoU^beta``.

    A point claimed twice goes to the box that its prediction overlaps most.

    Args:
        scores: (B, A, K) predicted probabilities.
        boxes: (B, A, 4) predicted boxes.
        points: (A, 2) x and y.
        gt_boxes: (B, G, 4).
        gt_classes: (B, G), -1 for padding.
        min_side: a thinner box counts as this thick, so that it holds a point.

    Returns:
        For each point its box's index (B, A) and its soft target (B, A), which is 0 for
        background. A box's largest target is the best IoU among its points.
    """
    centre = (gt_boxes[..., None, :2] + gt_boxes[..., None, 2:]) / 2
    reach = (gt_boxes[..., None, 2:] - gt_boxes[..., None, :2]).clamp(min=min_side) / 2
    inside = (points[:, 0] - centre[..., 0]).abs() < reach[..., 0]
    inside &= (points[:, 1] - centre[..., 1]).abs() < reach[..., 1]
    inside &= (gt_classes >= 0)[..., None]  # (B, G, A)

    iou = box_iou(gt_boxes[:, :, None], boxes[:, None])
    classes = gt_classes.clamp(min=0)[..., None].expand_as(iou)
    alignment = scores.transpose(1, 2).gather(1, classes) ** alpha * iou**beta
    best = alignment.masked_fill(~inside, -1).topk(min(topk, len(points)), dim=2).indices
    claimed = torch.zeros_like(inside).scatter_(2, best, True) & inside

    matched = iou.masked_fill(~claimed, -1).argmax(1)
    slots = torch.arange(gt_boxes.shape[1], device=matched.device)
    claimed &= matched[:, None] == slots[:, None]
    alignment = alignment * claimed
    relative = alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30)
    return matched, (relative * (iou * claimed).amax(2, keepdim=True)).amax(1)
