"""Detectron2's FCOS, which it builds from Python configs only, for yaml configs."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from detectron2.modeling.meta_arch.fcos import FCOS, FCOSHead
from detectron2.structures import Boxes, Instances
from torch import nn


class ConfiguredFCOS(FCOS):
    """Reads its classes, levels and test settings from ``MODEL.RETINANET``."""

    def __init__(self, cfg: CfgNode) -> None:
        node, backbone = cfg.MODEL.RETINANET, build_backbone(cfg)
        shapes = [backbone.output_shape()[name] for name in node.IN_FEATURES]
        head = FCOSHead(
            input_shape=shapes,
            num_classes=node.NUM_CLASSES,
            conv_dims=[shapes[0].channels] * node.NUM_CONVS,
            prior_prob=node.PRIOR_PROB,
            # 0.6 tries its norm out on one channel, which 32 groups do not divide.
            norm=(lambda c: nn.GroupNorm(min(32, c), c)) if node.NORM == "GN" else node.NORM,
        )
        super().__init__(
            backbone=backbone,
            head=head,
            head_in_features=node.IN_FEATURES,
            num_classes=node.NUM_CLASSES,
            test_score_thresh=node.SCORE_THRESH_TEST,
            test_nms_thresh=node.NMS_THRESH_TEST,
            max_detections_per_image=cfg.TEST.DETECTIONS_PER_IMAGE,
            pixel_mean=cfg.MODEL.PIXEL_MEAN,
            pixel_std=cfg.MODEL.PIXEL_STD,
        )

    def label_anchors(self, anchors: list[Boxes], gt_instances: list[Instances]) -> Any:
        """0.6 fails on an image without objects, so give it a box that holds no point."""
        nothing = Instances((1, 1), gt_boxes=Boxes(torch.zeros(1, 4)))
        nothing.gt_classes = torch.zeros(1, dtype=torch.int64)
        instances = [x if len(x) else nothing.to(self.device) for x in gt_instances]
        return super().label_anchors(anchors, instances)


META_ARCH_REGISTRY.register(ConfiguredFCOS)
