"""The box and mask heads on a padded batch.

Shapes: N images, Q proposals, S sampled proposals, G object slots, D detections, K classes.
"""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from diagnet_d2.padded import pad, pad_instances, to_instances

from ..ops import boxes as box_ops
from ..ops import masks as mask_ops
from ..ops import plain
from ..ops.dispatch import has_kernels
from ..ops.pyramid import Pyramid
from .rpn import unmet

# The settings that the batched computation takes for granted. Norms would see empty slots.
REQUIRED = {
    "MODEL.KEYPOINT_ON": False,
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": "smooth_l1",
    "MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES": False,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "MODEL.ROI_MASK_HEAD.NAME": "MaskRCNNConvUpsampleHead",
    **{
        f"MODEL.ROI_{head}_HEAD.{key}": value
        for head in ("BOX", "MASK")
        for key, value in (
            ("POOLER_TYPE", "ROIAlignV2"),
            ("POOLER_SAMPLING_RATIO", 0),
            ("NORM", ""),
        )
    },
}


@ROI_HEADS_REGISTRY.register()
class BatchedROIHeads(StandardROIHeads):
    """Every image has the same number of slots; empty ones are masked out of the losses."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        if faults := unmet(cfg, REQUIRED):
            raise ValueError(f"BatchedROIHeads needs {', '.join(faults)}")
        return super().from_config(cfg, input_shape)

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        pyramid = Pyramid({name: features[name] for name in self.box_in_features})
        boxes = pad([p.proposal_boxes.tensor for p in proposals])
        valid = pad([boxes.new_ones(len(p)) for p in proposals]) > 0
        if self.training:
            assert targets, "The ROI heads need targets in training"
            padded = pad_instances(targets, self.mask_on)
            return proposals, self.sampled_losses(pyramid, boxes, valid, **padded)

        sizes = [p.image_size for p in proposals]
        found = self.detect(pyramid, boxes, valid, torch.tensor(sizes, device=boxes.device))
        return to_instances(found, sizes), {}

    def sampled_losses(
        self,
        pyramid: Pyramid,
        proposals: Tensor,
        valid: Tensor,
        gt_boxes: Tensor,
        gt_classes: Tensor,
        gt_masks: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """
        Args:
            proposals, valid: (N, Q, 4) and (N, Q).
            gt_boxes, gt_classes, gt_masks: as in a :data:`~d2kit.ops.batch.Batch`.
        """
        if self.proposal_append_gt:
            proposals = torch.cat([proposals, gt_boxes], 1)
            valid = torch.cat([valid, gt_classes >= 0], 1)
        counts = (gt_classes >= 0).sum(1)
        matches, labels = box_ops.match(proposals, gt_boxes, counts, self.proposal_matcher)
        index, labels = box_ops.sample(
            labels.masked_fill(~valid, -1), self.batch_size_per_image, self.positive_fraction
        )
        boxes, matches = box_ops.take(proposals, index), matches.gather(1, index)
        targets, classes = (
            box_ops.take(gt_boxes, matches),
            gt_classes.gather(1, matches).clamp(min=0),
        )

        logits, deltas = box_outputs(self, self.box_head, self.box_predictor, pyramid, boxes)
        predictor, sampled = self.box_predictor, (labels >= 0).sum().clamp(min=1)
        wanted = torch.where(labels == 1, classes, torch.where(labels == 0, self.num_classes, -100))
        classification = F.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="sum")
        regression = box_ops.regression_loss(
            _of_class(deltas.flatten(0, 1), classes.flatten()).view_as(boxes), boxes, targets,
            labels == 1, predictor.box2box_transform, predictor.smooth_l1_beta,
        )  # fmt: skip
        losses = {"loss_cls": classification, "loss_box_reg": regression}
        losses = {k: v * predictor.loss_weight.get(k, 1.0) / sampled for k, v in losses.items()}
        if not self.mask_on:
            return losses

        assert gt_masks is not None
        slots = int(self.batch_size_per_image * self.positive_fraction)
        has_mask = gt_masks.flatten(2).amax(2) > 0
        used = ((labels == 1) & has_mask.gather(1, matches))[:, :slots]
        images, columns = _mask_slots(used)
        boxes, used = boxes[images, columns], used[images, columns]
        logits = _mask_logits(self, pyramid, boxes, images, classes[images, columns])
        bitmaps = gt_masks[images, matches[images, columns]]
        wanted = mask_ops.crop(bitmaps, targets[images, columns], boxes, logits.shape[1]).float()
        errors = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean((1, 2))
        loss_mask = self.mask_head.loss_weight * (errors * used).sum() / used.sum().clamp(min=1)
        return {**losses, "loss_mask": loss_mask}

    def detect(
        self,
        pyramid: Pyramid,
        proposals: Tensor,
        valid: Tensor,
        image_sizes: Tensor,
        lowest: float = 0,
    ) -> dict[str, Tensor]:
        """What ``select_detections`` returns, and "masks" (N, D, M, M) over the boxes."""
        predictor = self.box_predictor
        logits, deltas = box_outputs(self, self.box_head, predictor, pyramid, proposals)
        boxes = box_ops.move(proposals, deltas, predictor.box2box_transform)
        scored = boxes, logits.softmax(2), valid
        return select_with_masks(self, predictor, pyramid, *scored, image_sizes, lowest)


def box_outputs(
    heads: StandardROIHeads,
    head: nn.Module,
    predictor: FastRCNNOutputLayers,
    pyramid: Pyramid,
    boxes: Tensor,
) -> tuple[Tensor, Tensor]:
    """Logits (N, Q, K + 1) and deltas (N, Q, K or 1, 4) for boxes (N, Q, 4)."""
    n, count = boxes.shape[:2]
    images = torch.arange(n * count, device=boxes.device) // count
    pooled = _pool(pyramid, heads.box_in_features, heads.box_pooler, boxes.flatten(0, 1), images)
    logits, deltas = predictor(head(pooled))
    return logits.float().view(n, count, -1), deltas.view(n, count, -1, 4)


def select_with_masks(
    heads: StandardROIHeads,
    predictor: FastRCNNOutputLayers,
    pyramid: Pyramid,
    boxes: Tensor,
    probabilities: Tensor,
    valid: Tensor,
    image_sizes: Tensor,
    lowest: float,
) -> dict[str, Tensor]:
    """Detections from the proposals' moved ``boxes`` and ``probabilities`` (N, Q, K + 1).

    Those that score under ``lowest`` may get empty masks.
    """
    found = box_ops.select_detections(
        boxes,
        torch.where(valid[..., None], probabilities[..., :-1], -1),
        image_sizes,
        predictor.test_score_thresh,
        predictor.test_nms_thresh,
        predictor.test_topk_per_image,
    )
    if not heads.mask_on:
        return found
    boxes, classes = found["boxes"], found["classes"]
    if plain.is_wanted():
        images = torch.arange(classes.numel()) // classes.shape[1]
        logits = _mask_logits(heads, pyramid, boxes.flatten(0, 1), images, classes.flatten())
        return found | {"masks": logits.sigmoid().reshape(*classes.shape, *logits.shape[1:])}
    slots = images, _ = _mask_slots(found["scores"] >= lowest)
    probs = _mask_logits(heads, pyramid, boxes[slots], images, classes[slots]).sigmoid()
    masks = probs.new_zeros(*classes.shape, *probs.shape[1:])
    masks[slots] = probs
    return found | {"masks": masks}


def _mask_logits(
    heads: StandardROIHeads, pyramid: Pyramid, boxes: Tensor, images: Tensor, classes: Tensor
) -> Tensor:
    """Logits (R, M, M) of the given class for each of R boxes."""
    pooled = _pool(pyramid, heads.mask_in_features, heads.mask_pooler, boxes, images)
    return _of_class(heads.mask_head.layers(pooled), classes).float()


def _pool(
    pyramid: Pyramid, names: list[str], pooler: ROIPooler, boxes: Tensor, images: Tensor
) -> Tensor:
    """What ``pooler`` gives: each box from the level that suits its size."""
    x0, y0, x1, y1 = boxes.split(1, dim=1)
    side = ((x1 - x0) * (y1 - y0)).sqrt()
    level = pooler.canonical_level + torch.log2(side / pooler.canonical_box_size + 1e-8)
    level = level.floor().clamp(pooler.min_level, pooler.max_level)
    index = (level - pooler.min_level).long().flatten()
    return pyramid.pool(names, boxes / 2**level, images, index, pooler.output_size[0])


def _of_class(outputs: Tensor, classes: Tensor) -> Tensor:
    """From (R, K, ...) each row's own class; from class-agnostic (R, 1, ...) the only one."""
    if int(outputs.shape[1]) == 1:
        return outputs[:, 0]
    index = classes.view(-1, *[1] * (outputs.dim() - 1)).expand_as(outputs[:, :1])
    return outputs.gather(1, index)[:, 0]


def _mask_slots(used: Tensor) -> tuple[Tensor, Tensor]:
    """The images and columns of the slots in ``used`` (N, D) that the mask head runs on.

    With kernels that is all of them, which spares asking the device how many are used. Elsewhere
    it is the used ones and a few more: never none, and in sizes that recur.
    """
    flat = used.flatten()
    if has_kernels(used.device):
        index = torch.arange(len(flat), device=used.device)
    else:
        index = flat.float().argsort(descending=True)[: (flat.sum() + 7).clamp(min=8) // 8 * 8]
    return index // used.shape[1], index % used.shape[1]
