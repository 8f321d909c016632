"""The DiagNet detector: any backbone, a one-stage head and the diagonal loss.

Shapes: B images, G padded boxes an image, A predicted boxes, K classes.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, detector_postprocess
from detectron2.structures import ImageList
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn import functional as F

from .diagonal import DiagonalLoss
from .heads import AnchorFreeHead, FullyConnectedHead
from .neck import DiagNeck
from .padded import pad_instances, to_instances
from .selection import select_detections

_HEADS = {"anchor_free": AnchorFreeHead, "fc": FullyConnectedHead}


@META_ARCH_REGISTRY.register()
class DiagNet(nn.Module):
    """Takes and returns what every Detectron2 model does.

    :meth:`losses` and :meth:`detect` are the same on padded tensors.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    mask_on = False

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        head: AnchorFreeHead | FullyConnectedHead,
        head_in_features: list[str],
        pixel_mean: list[float],
        pixel_std: list[float],
        diagonal_loss: DiagonalLoss | None = None,
        diagonal_weight: float = 1.0,
        detection_weight: float = 1.0,
        epoch_iters: int | None = None,
        test_score_thresh: float = 0.001,
        test_nms_thresh: float = 0.7,
        max_detections_per_image: int = 100,
        test_scale: float = 0,
        test_square: int = 0,
    ) -> None:
        """
        Args:
            diagonal_loss: applied to each graph of ``backbone``, and averaged.
            epoch_iters: alternate this many diagonal steps with as many detection steps.
                None trains both losses jointly.
            test_scale: above 0, :meth:`forward` tests at this multiple of the original size.
            test_square: it pads test images to a square of at least this side.
        """
        super().__init__()
        if diagonal_loss is not None and not isinstance(backbone, DiagNeck):
            raise ValueError("The diagonal loss needs MODEL.BACKBONE.NAME build_diagnet_backbone")
        if diagonal_loss is None and epoch_iters is not None:
            raise ValueError("MODEL.DIAGNET.DIAGONAL.ALTERNATE needs a WEIGHT above 0")
        self.backbone = backbone
        self.head = head
        self.head_in_features = head_in_features
        self.diagonal_loss = diagonal_loss
        self.diagonal_weight = diagonal_weight
        self.detection_weight = detection_weight
        self.epoch_iters = epoch_iters
        self.test_score_thresh = test_score_thresh
        self.test_nms_thresh = test_nms_thresh
        self.max_detections_per_image = max_detections_per_image
        self.test_scale, self.test_square = test_scale, test_square
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(-1, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(-1, 1, 1), False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        head, diagonal = cfg.MODEL.DIAGNET.HEAD, cfg.MODEL.DIAGNET.DIAGONAL
        if head.NAME not in _HEADS:
            raise ValueError(f"MODEL.DIAGNET.HEAD.NAME must be one of {list(_HEADS)}")
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        if not set(head.IN_FEATURES) <= shapes.keys():
            raise ValueError(f"MODEL.DIAGNET.HEAD.IN_FEATURES must be among {list(shapes)}")
        return {
            "backbone": backbone,
            "head": _HEADS[head.NAME](cfg, [shapes[f] for f in head.IN_FEATURES]),
            "head_in_features": head.IN_FEATURES,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "diagonal_loss": DiagonalLoss(cfg) if diagonal.WEIGHT > 0 else None,
            "diagonal_weight": diagonal.WEIGHT,
            "detection_weight": head.LOSS_WEIGHT,
            "epoch_iters": diagonal.EPOCH_ITERS if diagonal.ALTERNATE else None,
            "test_score_thresh": head.SCORE_THRESH_TEST,
            "test_nms_thresh": head.NMS_THRESH_TEST,
            "max_detections_per_image": cfg.TEST.DETECTIONS_PER_IMAGE,
            "test_scale": cfg.MODEL.DIAGNET.SCALE_TEST,
            "test_square": cfg.MODEL.DIAGNET.SQUARE_TEST,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def phase(self) -> str:
        """One of "joint", "diagonal" or "detection". It follows the trainer's step."""
        if self.epoch_iters is None:
            return "joint"
        if self.epoch_iters <= 0:
            raise ValueError("Set MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS to the steps in an epoch")
        return "detection" if get_event_storage().iter // self.epoch_iters % 2 else "diagonal"

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Losses by name in training; otherwise ``{"instances": Instances}`` for each image."""
        images = ImageList.from_tensors(
            [(self._image(x) - self.pixel_mean) / self.pixel_std for x in batched_inputs],
            self.backbone.size_divisibility,
        )
        if self.training:
            instances = [x["instances"].to(self.device) for x in batched_inputs]
            return self.losses(images.tensor, **pad_instances(instances, self.mask_on))

        sizes = images.image_sizes
        below, right = (max(self.test_square - side, 0) for side in images.tensor.shape[2:])
        padded = F.pad(images.tensor, (0, right, 0, below))
        found = self.detect(padded, torch.tensor(sizes, device=self.device))
        results = []
        for own, x in zip(to_instances(found, sizes), batched_inputs, strict=True):
            results.append({"instances": detector_postprocess(own, *_original_size(x))})
        return results

    def _image(self, record: dict[str, Any]) -> Tensor:
        image = record["image"].to(self.device)
        if self.training or not self.test_scale:
            return image
        size = [max(int(side * self.test_scale + 0.5), 1) for side in _original_size(record)]
        return F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]

    def losses(self, images: Tensor, gt_boxes: Tensor, gt_classes: Tensor) -> dict[str, Tensor]:
        """
        Args:
            images: (B, 3, H, W), normalised and zero-padded.
            gt_boxes: (B, G, 4) XYXY in pixels, G >= 1.
            gt_classes: (B, G), -1 for padding.
        """
        phase, size = self.phase, (images.shape[2], images.shape[3])
        losses = {}
        if self.diagonal_loss is None or phase == "detection":
            features = self.backbone(images)
        else:
            levels, graphs = self.backbone.run_graphs(self._stages(images, phase == "diagonal"))
            terms = [self.diagonal_loss(g, gt_boxes, gt_classes >= 0, size) for g in graphs]
            losses["loss_diagonal"] = self.diagonal_weight * torch.stack(terms).mean()
            if phase == "diagonal":
                return losses
            features = self.backbone.fuse(levels)
        outputs = self.head([features[f] for f in self.head_in_features], size)
        detection = self.head.losses(outputs, gt_boxes, gt_classes)
        return losses | {name: self.detection_weight * loss for name, loss in detection.items()}

    def detect(self, images: Tensor, image_sizes: Tensor) -> dict[str, Tensor]:
        """What :func:`select_detections` gives, for normalised images and their sizes (B, 2)."""
        boxes, scores = self.candidates(images)
        return select_detections(boxes, scores, image_sizes, *self.selection_limits)

    @property
    def selection_limits(self) -> tuple[float, float, int]:
        return self.test_score_thresh, self.test_nms_thresh, self.max_detections_per_image

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes (B, A, 4) and scores (B, A, K) before NMS, for normalised images (B, 3, H, W)."""
        features = self.backbone(images)
        size = (int(images.shape[2]), int(images.shape[3]))
        return self.head.decode(self.head([features[f] for f in self.head_in_features], size))

    def _stages(self, images: Tensor, frozen: bool) -> dict[str, Tensor]:
        """The maps under the neck. If ``frozen``, not even running statistics move."""
        bottom_up = self.backbone.bottom_up
        if not frozen:
            return bottom_up(images)
        bottom_up.eval()
        with torch.no_grad():
            stages = bottom_up(images)
        bottom_up.train(self.training)
        return stages


def _original_size(record: dict[str, Any]) -> tuple[int, int]:
    height, width = record["image"].shape[1:]
    return record.get("height", height), record.get("width", width)
