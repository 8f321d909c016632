"""Config keys of the APN neck."""

from detectron2.config import CfgNode

from timm_d2 import add_timm_config


def add_apn_config(cfg: CfgNode) -> None:
    """Add ``MODEL.TIMM`` and ``MODEL.APN``. Inputs, width and norm are ``MODEL.FPN``'s."""
    add_timm_config(cfg)

    cfg.MODEL.APN = CfgNode()
    # Reweight every channel of every stage, per image and per output level.
    cfg.MODEL.APN.ATTENTION = True
    # Hidden width of the attention MLP.
    cfg.MODEL.APN.ATTENTION_DIM = 64
    # "conv": a 1x1 convolution over all stages, which starts as FPN. "add": their sum.
    cfg.MODEL.APN.FUSION = "conv"
    # At test time, have the detector pad images to a multiple of this side, and so to a square if
    # they fit in one. 0 pads as FPN does.
    cfg.MODEL.APN.SQUARE_TEST = 0
