"""Detectron2's FCOS, which it builds from Python configs only, for yaml configs."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone
from detectron2.modeling.meta_arch.fcos import FCOS, FCOSHead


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
            norm=node.NORM,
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


META_ARCH_REGISTRY.register(ConfiguredFCOS)
