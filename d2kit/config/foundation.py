"""Config keys of the default model."""

from detectron2.config import CfgNode


def add_foundation_config(cfg: CfgNode) -> None:
    """Add ``MODEL.FOUNDATION``. The model also needs APN's and DiagNet's keys.

    The trunk is ``MODEL.TIMM``. The number of classes and the head are ``MODEL.DIAGNET``'s, and
    the head's ``IN_FEATURES``, [p4, p5] or [p3, p4, p5], say which levels the neck builds.
    """
    node = cfg.MODEL.FOUNDATION = CfgNode()
    # The maps taken from the trunk. Empty is res3 to res5 or, from a plain ViT, the blocks at
    # two thirds, five sixths and the whole of its depth.
    node.TRUNK_FEATURES = []
    # "apn" or "fpn", and the width of its levels.
    node.PYRAMID = "apn"
    node.CHANNELS = 128
    # How many refiners correct each box in turn.
    node.REFINERS = 2
    # The predicted boxes of an image on which the refiners and the classifier train.
    node.BOXES_PER_IMAGE = 32
    # The objects on which the mask head trains, on average over a batch.
    node.MASKS_PER_IMAGE = 6
