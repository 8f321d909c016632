"""The decoupled anchor-free head.

Box sides are distributions (Li et al., Generalized Focal Loss, NeurIPS 2020), boxes are trained
with CIoU (Zheng et al., AAAI 2020), and points are assigned as in TOOD.

Shapes: B images, G padded boxes an image, A points, K classes, R bins.
"""

import math
from typing import NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import Conv2d, ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from .assignment import assign, box_iou


class DenseOutputs(NamedTuple):
    logits: Tensor  # (B, A, K)
    sides: Tensor  # (B, A, 4, R) logits of the distance to the left, top, right and bottom
    points: Tensor  # (A, 2) x and y in pixels
    strides: Tensor  # (A, 1)


def ciou_loss(boxes: Tensor, targets: Tensor) -> Tensor:
    """Complete IoU loss of XYXY boxes (..., 4). Unlike torchvision's, it never indexes by mask."""
    iou = box_iou(boxes, targets)
    hull = torch.maximum(boxes[..., 2:], targets[..., 2:])
    hull = hull - torch.minimum(boxes[..., :2], targets[..., :2])
    offset = (boxes[..., :2] + boxes[..., 2:] - targets[..., :2] - targets[..., 2:]) / 2
    size, target_size = boxes[..., 2:] - boxes[..., :2], targets[..., 2:] - targets[..., :2]
    angle = torch.atan(size[..., 0] / (size[..., 1] + 1e-7))
    target_angle = torch.atan(target_size[..., 0] / (target_size[..., 1] + 1e-7))
    aspect = (2 / math.pi * (angle - target_angle)) ** 2
    trade_off = (aspect / (1 - iou + aspect + 1e-7)).detach()
    distance = offset.square().sum(-1) / (hull.square().sum(-1) + 1e-7)
    return 1 - iou + distance + trade_off * aspect


def _branch(
    in_channels: int, width: int, out_channels: int, bias: Tensor, gain: float
) -> nn.Sequential:
    convs = [
        Conv2d(c, width, 3, padding=1, bias=False, norm=nn.BatchNorm2d(width), activation=nn.SiLU())
        for c in (in_channels, width)
    ]
    predictor = nn.Conv2d(width, out_channels, 1)
    nn.init.constant_(convs[-1].norm.weight, gain)
    nn.init.normal_(predictor.weight, std=0.01 / gain)
    predictor.bias = nn.Parameter(bias)
    return nn.Sequential(*convs, predictor)


class AnchorFreeHead(nn.Module):
    """A box branch and a class branch for each level; levels share nothing."""

    compile_methods = ("forward", "losses")

    @configurable
    def __init__(
        self,
        *,
        input_shape: list[ShapeSpec],
        num_classes: int,
        box_dim: int = 64,
        cls_dim: int = 256,
        num_bins: int = 16,
        cls_weight: float = 0.5,
        gain: float = 1.0,
    ) -> None:
        """
        Args:
            cls_weight: multiplies the class loss; the box losses have 7.5 and 1.5.
            gain: each predictor's inputs start this many times larger, and its weights as many
                times smaller. The first outputs are alike, but a step of AdamW moves them further.
        """
        super().__init__()
        if gain <= 0:
            raise ValueError(f"MODEL.DIAGNET.HEAD.GAIN must be positive, not {gain}")
        if cls_weight <= 0:
            raise ValueError(f"MODEL.DIAGNET.HEAD.CLS_WEIGHT must be positive, not {cls_weight}")
        self.cls_weight = cls_weight
        self.strides = [shape.stride for shape in input_shape]
        self.num_bins = num_bins
        # Boxes start a few cells wide, so that small objects overlap them from the first step.
        side_prior = (-0.4 * torch.arange(num_bins)).repeat(4)
        self.box_branches = nn.ModuleList(
            _branch(s.channels, box_dim, 4 * num_bins, side_prior.clone(), gain)
            for s in input_shape
        )
        class_prior = torch.full((num_classes,), math.log(0.005 / num_classes))
        self.cls_branches = nn.ModuleList(
            _branch(s.channels, cls_dim, num_classes, class_prior.clone(), gain)
            for s in input_shape
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: list[ShapeSpec]) -> dict:
        head = cfg.MODEL.DIAGNET.HEAD
        return {
            "input_shape": input_shape,
            "num_classes": cfg.MODEL.DIAGNET.NUM_CLASSES,
            "box_dim": head.BOX_DIM,
            "cls_dim": head.CLS_DIM,
            "num_bins": head.NUM_BINS,
            "cls_weight": head.CLS_WEIGHT,
            "gain": head.GAIN,
        }

    def forward(self, features: list[Tensor], size: tuple[int, int]) -> DenseOutputs:
        logits, sides, points, strides = [], [], [], []
        for x, box, cls, stride in zip(
            features, self.box_branches, self.cls_branches, self.strides, strict=True
        ):
            logits.append(cls(x).permute(0, 2, 3, 1).flatten(1, 2))
            sides.append(box(x).permute(0, 2, 3, 1).flatten(1, 2))
            ys, xs = (torch.arange(n, device=x.device).float() + 0.5 for n in x.shape[2:])
            points.append(torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1))
            strides.append(torch.ones_like(points[-1][:, :1]) * stride)
        scale = torch.cat(strides)
        return DenseOutputs(
            torch.cat(logits, 1).float(),
            torch.cat(sides, 1).float().reshape(features[0].shape[0], -1, 4, self.num_bins),
            torch.cat(points) * scale,
            scale,
        )

    def decode(self, outputs: DenseOutputs) -> tuple[Tensor, Tensor]:
        """Boxes (B, A, 4) in pixels, and scores (B, A, K)."""
        bins = torch.arange(self.num_bins, device=outputs.sides.device)
        reach = (outputs.sides.softmax(3) * bins).sum(3) * outputs.strides
        boxes = torch.cat([outputs.points - reach[..., :2], outputs.points + reach[..., 2:]], 2)
        return boxes, outputs.logits.sigmoid()

    def losses(
        self, outputs: DenseOutputs, gt_boxes: Tensor, gt_classes: Tensor
    ) -> dict[str, Tensor]:
        """
        Args:
            gt_boxes: (B, G, 4) XYXY in pixels.
            gt_classes: (B, G), -1 for padding.
        """
        boxes, scores = self.decode(outputs)
        matched, weight = assign(
            scores, boxes, outputs.points, gt_boxes, gt_classes, min_side=1.01 * self.strides[0]
        )
        targets = gt_boxes.gather(1, matched[..., None].expand(-1, -1, 4))
        classes = torch.arange(scores.shape[2], device=scores.device)
        soft = (gt_classes.gather(1, matched)[..., None] == classes) * weight[..., None]
        normalizer = weight.sum().clamp(min=1)

        reach = torch.cat([outputs.points - targets[..., :2], targets[..., 2:] - outputs.points], 2)
        reach = (reach / outputs.strides).clamp(0, self.num_bins - 1.01)
        bins = torch.arange(self.num_bins, device=reach.device)
        two_hot = (1 - (reach[..., None] - bins).abs()).clamp(min=0)
        dfl = -(two_hot * outputs.sides.log_softmax(3)).sum(3).mean(2)
        bce = F.binary_cross_entropy_with_logits(outputs.logits, soft, reduction="sum")
        return {
            "loss_cls": self.cls_weight * bce / normalizer,
            "loss_box_reg": 7.5 * (ciou_loss(boxes, targets) * weight).sum() / normalizer,
            "loss_dfl": 1.5 * (dfl * weight).sum() / normalizer,
        }
