"""Names a box from the trunk's deepest map, averaged over it.

Shapes: B images, N boxes an image, C channels, K classes.
"""

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from .boxes import match
from .layers import zero_linear

# The averages cover the box's middle, the box, and the box with its surroundings.
_SHARPNESS = (6.0, 1.5, 0.3)
_HIDDEN = 512
_DROPOUT = 0.2
_FOREGROUND_IOU = 0.5


def average_over(x: Tensor, stride: int, boxes: Tensor, sharpness: float) -> Tensor:
    """Means (B, N, C) of a map, weighted on each axis by ``exp(-sharpness (d / half side)^2)``."""

    def weights(cells: int, start: Tensor, end: Tensor) -> Tensor:
        centres = (torch.arange(cells, device=x.device) + 0.5) * stride
        half = ((end - start) / 2).clamp(min=stride / 2)
        return (-sharpness * ((centres - (start + end) / 2) / half) ** 2).softmax(2)

    rows = weights(x.shape[2], boxes[..., 1:2], boxes[..., 3:4])
    columns = weights(x.shape[3], boxes[..., 0:1], boxes[..., 2:3])
    return (rows[..., None] * columns[:, :, None]).flatten(2) @ x.permute(0, 2, 3, 1).flatten(1, 2)


class BoxClassifier(nn.Module):
    """``predictor`` has a row for each class, and a last one for the background."""

    def __init__(self, input_shape: ShapeSpec, num_classes: int) -> None:
        super().__init__()
        self.stride = input_shape.stride
        self.num_classes = num_classes
        self.hidden = nn.Sequential(
            nn.Dropout(_DROPOUT),
            nn.Linear(len(_SHARPNESS) * input_shape.channels, _HIDDEN),
            nn.GELU(),
            nn.Dropout(_DROPOUT),
        )
        self.predictor = zero_linear(_HIDDEN, num_classes + 1)

    def forward(self, x: Tensor, boxes: Tensor) -> Tensor:
        """Logits (B, N, K + 1)."""
        means = [average_over(x, self.stride, boxes, sharpness) for sharpness in _SHARPNESS]
        return self.predictor(self.hidden(torch.cat(means, 2))).float()

    def loss(self, x: Tensor, boxes: Tensor, gt_boxes: Tensor, gt_classes: Tensor) -> Tensor:
        """Cross entropy over the true boxes and the predicted ``boxes``."""
        matches = match(boxes, gt_boxes, gt_classes)
        classes = torch.where(matches.iou > _FOREGROUND_IOU, matches.classes, self.num_classes)
        logits = self(x, torch.cat([gt_boxes, boxes], 1))
        targets = torch.cat([gt_classes, classes], 1)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1)
