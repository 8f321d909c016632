"""The region proposal network on a padded batch.

Shapes: N images, A anchors of all levels, S sampled anchors, Q proposals, C channels.
"""

from collections.abc import Mapping
from itertools import accumulate

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor
from torch.nn import functional as F

from diagnet_d2.padded import pad_instances

from ..config import flatten
from ..ops import boxes as box_ops
from ..ops import plain
from ..ops.dispatch import constant
from ..ops.pyramid import Pyramid

# The settings that the batched computation takes for granted.
REQUIRED = {
    "MODEL.ANCHOR_GENERATOR.NAME": "DefaultAnchorGenerator",
    "MODEL.RPN.HEAD_NAME": "StandardRPNHead",
    "MODEL.RPN.CONV_DIMS": [-1],
    "MODEL.RPN.BBOX_REG_LOSS_TYPE": "smooth_l1",
    "MODEL.RPN.BOUNDARY_THRESH": -1,
}


def unmet(cfg: CfgNode, required: Mapping[str, object]) -> list[str]:
    """Those of the ``required`` settings that ``cfg`` has otherwise."""
    values = flatten(cfg)
    return [f"{k} {wanted}" for k, wanted in required.items() if values.get(k, wanted) != wanted]


def _by_anchor(x: Tensor, width: int) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, width)


@PROPOSAL_GENERATOR_REGISTRY.register()
class BatchedRPN(RPN):
    """Runs the head densely without gradients, and again with them on the sampled anchors only.

    No other anchor has a loss, so the gradients are the stock ones at a sliver of the cost.
    """

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict:
        if faults := unmet(cfg, REQUIRED):
            raise ValueError(f"BatchedRPN needs {', '.join(faults)}")
        return super().from_config(cfg, input_shape)

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        maps = [features[name] for name in self.in_features]
        anchors = self.anchors(features)
        sizes = torch.tensor(images.image_sizes, device=maps[0].device)
        padded = self.propose(self.dense_outputs(features), anchors, sizes)
        proposals = [
            Instances(size, proposal_boxes=Boxes(b[valid]), objectness_logits=logits[valid])
            for size, b, logits, valid in zip(images.image_sizes, *padded, strict=True)
        ]
        if not self.training:
            return proposals, {}
        assert gt_instances is not None, "The RPN needs gt_instances in training"
        return proposals, self.sampled_losses(
            Pyramid(features), anchors, **pad_instances(gt_instances)
        )

    def anchors(self, features: dict[str, Tensor]) -> list[Tensor]:
        """The anchors (A_l, 4) of each level."""
        maps = [features[name] for name in self.in_features]
        return [level.tensor for level in self.anchor_generator(maps)]

    def _predict(self, hidden: Tensor) -> Tensor:
        """Both 1x1 layers as one product: (..., C) to (..., anchors of a cell, 1 + 4)."""
        objectness, deltas = self.rpn_head.objectness_logits, self.rpn_head.anchor_deltas
        count = objectness.out_channels
        weight = torch.cat(
            [objectness.weight.view(count, 1, -1), deltas.weight.view(count, 4, -1)], 1
        )
        bias = torch.cat([objectness.bias[:, None], deltas.bias.view(count, 4)], 1)
        extra = -5 * count % 8  # Matrix units are several times faster on multiples of 8.
        weight, bias = (
            F.pad(weight.flatten(0, 1), (0, 0, 0, extra)),
            F.pad(bias.flatten(), (0, extra)),
        )
        outputs = F.linear(hidden, weight, bias)[..., : 5 * count]
        return outputs.reshape(hidden.shape[0], -1, count, 5)

    @torch.no_grad()
    def dense_outputs(self, features: dict[str, Tensor]) -> list[Tensor]:
        """For each level, the logit and the deltas (N, A_l, 1 + 4) of every anchor."""
        maps = [features[name] for name in self.in_features]
        if torch.jit.is_tracing():  # Other runtimes would copy each wide map to transpose it.
            return [
                torch.cat([_by_anchor(logits, 1), _by_anchor(deltas, 4)], 2)
                for logits, deltas in zip(*self.rpn_head(maps), strict=True)
            ]
        hidden = (self.rpn_head.conv(x) for x in maps)
        hidden = (x.permute(0, 2, 3, 1).flatten(1, 2) for x in hidden)
        return [self._predict(x).flatten(1, 2) for x in hidden]

    @torch.no_grad()
    def propose(
        self, outputs: list[Tensor], anchors: list[Tensor], image_sizes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Proposals (N, Q, 4), their logits (N, Q) in falling order, and which are real (N, Q)."""
        before, after = self.pre_nms_topk[self.training], self.post_nms_topk[self.training]
        if plain.is_wanted():
            before, after = min(before, plain.MOST_SELECTED), min(after, plain.MOST_SELECTED)
        logits, indices, first = [], [], 0
        for level in outputs:
            padded = level[..., 0]
            if torch.jit.is_tracing() or level.shape[1] < before:
                padded = F.pad(padded, (0, before), value=-torch.inf)
            best, index = padded.topk(before)
            logits.append(best)
            indices.append(index.clamp(max=level.shape[1] - 1) + first)
            first = first + level.shape[1]
        scores, index = torch.cat(logits, 1).float(), torch.cat(indices, 1)
        deltas = box_ops.take(torch.cat(outputs, 1), index)[:, :, None, 1:]
        boxes = box_ops.move(torch.cat(anchors)[index], deltas, self.box2box_transform)

        valid = box_ops.is_finite(boxes.sum(2) + scores)
        boxes = box_ops.clip(boxes, image_sizes)
        valid = valid & ((boxes[..., 2:] - boxes[..., :2]).amin(2) > self.min_box_size)
        rows = valid.view(-1, before)  # one for each level of each image
        groups = torch.zeros_like(rows, dtype=torch.int32)
        keep = box_ops.nms(boxes.view(-1, before, 4), groups, rows, self.nms_thresh, after)
        scores = torch.where(keep.view_as(valid), scores, -torch.inf)
        scores, index = scores.topk(min(after, before * len(anchors)))
        valid = scores > -torch.inf
        return torch.where(valid[..., None], box_ops.take(boxes, index), 0), scores, valid

    def sampled_losses(
        self, pyramid: Pyramid, anchors: list[Tensor], gt_boxes: Tensor, gt_classes: Tensor
    ) -> dict[str, Tensor]:
        all_anchors = torch.cat(anchors)
        counts = (gt_classes >= 0).sum(1)
        matches, labels = box_ops.match(all_anchors[None], gt_boxes, counts, self.anchor_matcher)
        index, labels = box_ops.sample(labels, self.batch_size_per_image, self.positive_fraction)
        outputs = self._predict_at(pyramid, anchors, index).float()

        objectness = F.binary_cross_entropy_with_logits(
            outputs[..., 0], (labels == 1).float(), (labels >= 0).float(), reduction="sum"
        )
        targets = box_ops.take(gt_boxes, matches.gather(1, index))
        location = box_ops.regression_loss(
            outputs[..., 1:], all_anchors[index], targets, labels == 1, self.box2box_transform,
            self.smooth_l1_beta,
        )  # fmt: skip
        losses = {"loss_rpn_cls": objectness, "loss_rpn_loc": location}
        normalizer = self.batch_size_per_image * len(gt_boxes)
        return {k: v * (self.loss_weight.get(k, 1.0) / normalizer) for k, v in losses.items()}

    def _predict_at(self, pyramid: Pyramid, anchors: list[Tensor], index: Tensor) -> Tensor:
        """The head's outputs (N, S, 5) for the anchors ``index`` (N, S), from their 3x3 patches."""
        device, per_cell = index.device, self.rpn_head.objectness_logits.out_channels
        starts = tuple(accumulate(map(len, anchors[:-1]), initial=0))
        shapes = tuple(pyramid.sizes[name] for name in self.in_features)
        flat = index.flatten()
        levels = (flat[:, None] >= constant(starts, device)).sum(1) - 1
        size = constant(shapes, device)[levels]
        cell = (flat - constant(starts, device)[levels]) // per_cell
        x, y = cell % size[:, 1], cell // size[:, 1]

        images = torch.arange(len(flat), device=device) // index.shape[1]
        windows = torch.stack([x - 1, y - 1, x + 2, y + 2], dim=1).float()
        patches = pyramid.pool(self.in_features, windows, images, levels, 3).permute(0, 2, 3, 1)
        # ROIAlign repeats a map's border, where the convolution pads with zeros.
        at = torch.stack([y, x], dim=1)[..., None] + torch.arange(-1, 2, device=device)
        inside = (at >= 0) & (at < size[..., None])  # (N * S, 2, 3)
        patches = patches * (inside[:, 0, :, None, None] & inside[:, 1, None, :, None])

        conv = self.rpn_head.conv
        weight = conv.weight.permute(0, 2, 3, 1).flatten(1)
        outputs = self._predict(F.linear(patches.flatten(1), weight, conv.bias).relu())
        return box_ops.take(outputs[:, 0], (flat % per_cell)[:, None]).view(*index.shape, 5)
