"""The default detector. Finding objects, fitting their boxes and naming them are separate.

Shapes: B images, G padded true boxes an image, A candidates, D detections, K classes, M the side
of a mask.
"""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from torch import Tensor, nn
from torch.nn import functional as F

from diagnet_d2 import AnchorFreeHead, DiagNet
from diagnet_d2.selection import select_detections, take

from ...ops import plain
from .boxes import jitter, match
from .classifier import BoxClassifier
from .mask_head import MASK_SIZE, MaskHead
from .neck import Features, FoundationNeck
from .refiner import BoxRefiner

_CANDIDATES_PER_DETECTION = 4
_JITTER = 0.15
# A box's score is a geometric mean of the last refiner's rating and the head's, with this share
# for the refiner, times the probability of the class.
_REFINER_SHARE = 0.7


class Findings(NamedTuple):
    """What the head finds at each of its P points."""

    boxes: Tensor  # (B, P, 4) XYXY in pixels, not clipped
    scores: Tensor  # (B, P)
    features: Features


@META_ARCH_REGISTRY.register()
class FoundationDetector(DiagNet):
    """The anchor-free head finds objects of any class, and the best of its boxes go on to the
    refiners and the classifier. Only ``classifier.predictor`` depends on the classes.
    """

    backbone: FoundationNeck
    head: AnchorFreeHead

    @configurable
    def __init__(
        self,
        *,
        backbone: FoundationNeck,
        num_classes: int,
        num_refiners: int = 2,
        boxes_per_image: int = 32,
        mask_on: bool = False,
        masks_per_image: int = 6,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            boxes_per_image, masks_per_image: how many the later stages train on.
            kwargs: as for :class:`DiagNet`. The head has one class and reads every level.
        """
        if min(num_refiners, boxes_per_image, masks_per_image) < 1:
            raise ValueError(
                "MODEL.FOUNDATION.REFINERS, BOXES_PER_IMAGE and MASKS_PER_IMAGE must be at least 1"
            )
        shapes = backbone.output_shape()
        super().__init__(backbone=backbone, head_in_features=list(shapes), **kwargs)
        finest = shapes[self.head_in_features[0]]
        self.boxes_per_image = boxes_per_image
        self.refiners = nn.ModuleList(
            BoxRefiner(finest, min_iou=min(0.4 + 0.1 * i, 0.7)) for i in range(num_refiners)
        )
        self.classifier = BoxClassifier(backbone.trunk_shapes[backbone.deepest], num_classes)
        self.mask_on = mask_on
        self.mask_head = MaskHead(finest, masks_per_image) if mask_on else None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        backbone = build_backbone(cfg)
        if not isinstance(backbone, FoundationNeck):
            raise ValueError(f"{cls.__name__} needs MODEL.BACKBONE.NAME build_foundation_backbone")
        node, head = cfg.MODEL.FOUNDATION, cfg.MODEL.DIAGNET.HEAD
        return {
            "backbone": backbone,
            "head": AnchorFreeHead(cfg, list(backbone.output_shape().values()), num_classes=1),
            "num_classes": cfg.MODEL.DIAGNET.NUM_CLASSES,
            "num_refiners": node.REFINERS,
            "boxes_per_image": node.BOXES_PER_IMAGE,
            "mask_on": cfg.MODEL.MASK_ON,
            "masks_per_image": node.MASKS_PER_IMAGE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "test_score_thresh": head.SCORE_THRESH_TEST,
            "test_nms_thresh": head.NMS_THRESH_TEST,
            "max_detections_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "test_scale": cfg.MODEL.DIAGNET.SCALE_TEST,
            "test_square": cfg.MODEL.DIAGNET.SQUARE_TEST,
        }

    def losses(
        self, images: Tensor, gt_boxes: Tensor, gt_classes: Tensor, gt_masks: Tensor | None = None
    ) -> dict[str, Tensor]:
        """
        Args:
            images: (B, 3, H, W), normalised and zero-padded.
            gt_boxes: (B, G, 4) XYXY in pixels, G >= 1.
            gt_classes: (B, G), -1 for padding.
            gt_masks: (B, G, S, S) bitmaps over the boxes; all zero for an object without a mask.
        """
        features = self.backbone.features(images)
        outputs = self.head(features.levels, images.shape[2:])
        losses = self.head.losses(outputs, gt_boxes, gt_classes.clamp(max=0))
        losses["loss_object"] = losses.pop("loss_cls")

        with torch.no_grad():
            boxes = self._sample(*self.head.decode(outputs))
        refiner: Any
        for i, refiner in enumerate(self.refiners):
            matches = match(boxes, gt_boxes, gt_classes)
            boxes, logits = refiner(features, boxes)
            box_loss, quality_loss = refiner.losses(boxes, logits, matches)
            losses |= {f"loss_refine{i}": box_loss, f"loss_quality{i}": quality_loss}
            boxes = boxes.detach()

        half = boxes[:, : (boxes.shape[1] + 1) // 2]
        losses["loss_cls"] = self.classifier.loss(features.semantic, half, gt_boxes, gt_classes)
        if self.mask_head is not None and gt_masks is not None:
            targets = gt_boxes, gt_classes, gt_masks
            losses["loss_mask"] = self.mask_head.loss(images, features, *targets)
        return losses

    def find(self, images: Tensor) -> Findings:
        """For normalised images (B, 3, H, W) of any size."""
        features = self.backbone.features(images)
        boxes, scores = self.head.decode(self.head(features.levels, images.shape[2:]))
        return Findings(boxes, scores.flatten(1), features)

    def contenders(self, findings: Findings, lowest: float) -> int | None:
        """How many of an image's boxes may yet reach ``lowest``; None if too many to rate."""
        needed = 0.999 * lowest ** (1 / (1 - _REFINER_SHARE))
        count = int((findings.scores >= needed).sum(1).max())
        # Sizes that recur spare the CPU's library from preparing its products anew.
        count = (count // 16 + 1) * 16
        return count if count < _CANDIDATES_PER_DETECTION * self.max_detections_per_image else None

    def propose(self, findings: Findings, count: int | None = None) -> tuple[Tensor, Tensor]:
        """Boxes (B, A, 4) and scores (B, A, K) before NMS, for the head's best ``count``.

        By default that is four times the limit on detections. Where the images have fewer points,
        the spare candidates score 0.
        """
        boxes, found, features = findings
        count = count or _CANDIDATES_PER_DETECTION * self.max_detections_per_image
        if plain.is_wanted():
            count = min(count, int(found.shape[1]), plain.MOST_SELECTED)
        else:
            boxes, found = F.pad(boxes, (0, 0, 0, count)), F.pad(found, (0, count))
        found, best = found.topk(count)
        boxes = take(boxes, best)
        for refiner in self.refiners:
            boxes, logits = refiner(features, boxes)
        quality = found ** (1 - _REFINER_SHARE) * logits.sigmoid() ** _REFINER_SHARE
        classes = self.classifier(features.semantic, boxes).softmax(2)[..., :-1]
        return boxes, quality[..., None] * classes

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.propose(self.find(images))

    def detect(self, images: Tensor, image_sizes: Tensor) -> dict[str, Tensor]:
        """As DiagNet's, and with masks also "masks" (B, D, M, M): probabilities over each box."""
        findings = self.find(images)
        boxes, scores = self.propose(findings)
        found = select_detections(boxes, scores, image_sizes, *self.selection_limits)
        return self.with_masks(found, images, findings.features) if self.mask_on else found

    def with_masks(
        self, found: dict[str, Tensor], images: Tensor, features: Features
    ) -> dict[str, Tensor]:
        if images.is_cuda or torch.jit.is_tracing():
            return found | {"masks": self.masks(images, features, found["boxes"])}
        slots = found["scores"].shape[1]
        # The empty slots come last.
        used = min((int((found["scores"] >= 0).sum(1).max()) // 8 + 1) * 8, slots)
        masks = self.masks(images, features, found["boxes"][:, :used])
        return found | {"masks": F.pad(masks, (0, 0, 0, 0, 0, slots - used))}

    def masks(self, images: Tensor, features: Features, boxes: Tensor) -> Tensor:
        """Probabilities (B, D, M, M) over ``boxes`` (B, D, 4), from :meth:`find`'s features."""
        if self.mask_head is None:
            raise ValueError("The model was built without MODEL.MASK_ON")
        batch, count = boxes.shape[:2]
        owners = torch.arange(batch, device=boxes.device)[:, None].expand(batch, count)
        logits = self.mask_head(images, features, owners.flatten(), boxes.flatten(0, 1))
        return logits.sigmoid().reshape(batch, count, MASK_SIZE, MASK_SIZE)

    def _sample(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """Some of the head's boxes, jittered. Each is drawn at most once, by its score."""
        keys = scores[..., 0] / torch.empty_like(scores[..., 0]).exponential_()
        drawn = keys.topk(min(self.boxes_per_image, keys.shape[1])).indices
        return jitter(take(boxes, drawn), _JITTER)
