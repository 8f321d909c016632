"""Building any model, and running it on padded batches."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from diagnet_d2 import DiagNet

from ..data.loader import Batch
from ..ops.batch import pad
from ..ops.boxes import select_detections
from ..ops.masks import BoxMasks
from ..ops.pyramid import Pyramid
from ..rcnn import BatchedROIHeads, BatchedRPN, roi_heads, rpn
from ..utils.errors import UserError
from . import baselines  # noqa: F401  (registers FCOS)

_STOCK_RCNN = {
    "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
    "MODEL.PROPOSAL_GENERATOR.NAME": "RPN",
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
}


def build_model(cfg: CfgNode) -> nn.Module:
    """The model, on the CPU. With SPEED.FAST, batched heads replace stock ones where they can."""
    cfg = cfg.clone()
    cfg.defrost()
    if cfg.SPEED.FAST and not rpn.unmet(cfg, _STOCK_RCNN | rpn.REQUIRED | roi_heads.REQUIRED):
        cfg.MODEL.PROPOSAL_GENERATOR.NAME = BatchedRPN.__name__
        cfg.MODEL.ROI_HEADS.NAME = BatchedROIHeads.__name__
    try:
        model = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg)
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(f"The config does not describe a model: {error}") from None
    if isinstance(model, DenseDetector):  # Their box arithmetic needs float32.
        model.head.register_forward_hook(
            lambda _, __, out: [[x.float() for x in part] for part in out]
        )
    return model.to(memory_format=torch.channels_last) if cfg.SPEED.FAST else model


class PaddedModel(nn.Module):
    """Maps a :data:`Batch` to losses in training, and otherwise to padded detections.

    Detections are "boxes" (N, D, 4), "scores" (N, D) with -1 in empty slots, "classes" (N, D) and,
    from a mask model, "masks" (N, D, M, M): probabilities over each box.
    """

    def __init__(self, model: Any, input_format: str) -> None:
        super().__init__()
        self.model: Any = model
        self.bgr = input_format == "BGR"
        self.batched_rcnn = (
            type(model) is GeneralizedRCNN
            and isinstance(model.proposal_generator, BatchedRPN)
            and isinstance(model.roi_heads, BatchedROIHeads)
        )

    @property
    def fixed_shapes(self) -> bool:
        """Whether the model works on the padded tensors themselves, not on ``Instances``."""
        return self.batched_rcnn or isinstance(self.model, DiagNet)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        pixels, sizes = batch["images"], batch["image_sizes"]
        pixels = pixels.flip(3) if self.bgr else pixels
        targets = {name: value for name, value in batch.items() if name.startswith("gt_")}
        if not self.fixed_shapes:
            return self._run_stock(pixels, sizes, targets)
        images = self._normalize(pixels, sizes)
        if self.batched_rcnn:
            return self._run_rcnn(images, sizes, targets)
        model = self.model
        if self.training:
            return model.losses(images, **targets)
        limits = model.test_score_thresh, model.test_nms_thresh, model.max_detections_per_image
        boxes, scores = model.candidates(images)
        return select_detections(boxes, scores, sizes, *limits)

    def _normalize(self, pixels: Tensor, sizes: Tensor) -> Tensor:
        """(N, 3, H, W), exactly zero in the padding."""
        rows, columns = (
            torch.arange(pixels.shape[1 + axis], device=pixels.device) < sizes[:, axis, None]
            for axis in (0, 1)
        )
        images = (pixels.float() - self.model.pixel_mean.flatten()) / self.model.pixel_std.flatten()
        return (images * (rows[:, :, None, None] & columns[:, None, :, None])).permute(0, 3, 1, 2)

    def _run_rcnn(self, images: Tensor, sizes: Tensor, targets: Batch) -> dict[str, Tensor]:
        proposer, heads = self.model.proposal_generator, self.model.roi_heads
        features = self.model.backbone(images)
        anchors = proposer.anchors(features)
        proposals, _, valid = proposer.propose(features, anchors, sizes)
        pyramid = Pyramid(features)
        del features  # The pyramid has its own copy.
        if not self.training:
            return heads.detect(pyramid, proposals, valid, sizes)
        losses = proposer.sampled_losses(
            pyramid, anchors, targets["gt_boxes"], targets["gt_classes"]
        )
        return heads.sampled_losses(pyramid, proposals, valid, **targets) | losses

    def _run_stock(self, pixels: Tensor, sizes: Tensor, targets: Batch) -> dict[str, Tensor]:
        inputs: list[dict[str, Any]] = []
        for i, (height, width) in enumerate(sizes.tolist()):
            inputs.append({"image": pixels[i, :height, :width].permute(2, 0, 1)})
            if targets:
                own = {k: v[i][targets["gt_classes"][i] >= 0] for k, v in targets.items()}
                instances = Instances((height, width), gt_classes=own["gt_classes"])
                instances.gt_boxes = Boxes(own["gt_boxes"])
                if "gt_masks" in own:
                    instances.gt_masks = BoxMasks(own["gt_masks"], own["gt_boxes"])
                inputs[-1]["instances"] = instances
        if self.training:
            return self.model(inputs)

        if isinstance(self.model, GeneralizedRCNN):
            results = self.model.inference(inputs, do_postprocess=False)
        else:
            results = [output["instances"] for output in self.model(inputs)]
        found = {
            "boxes": pad([r.pred_boxes.tensor for r in results]),
            "scores": pad([r.scores.float() for r in results], -1),
            "classes": pad([r.pred_classes for r in results]),
        }
        if results[0].has("pred_masks"):
            found["masks"] = pad([r.pred_masks[:, 0].float() for r in results])
        return found
