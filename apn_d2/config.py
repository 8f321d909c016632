"""Config keys of the APN neck."""

from detectron2.config import CfgNode


def add_apn_config(cfg: CfgNode) -> None:
    """Add ``MODEL.APN``. Inputs, width and norm are read from ``MODEL.FPN``, as for FPN."""
    cfg.MODEL.APN = CfgNode()
    # Reweight every channel of every stage, per image and per output level.
    cfg.MODEL.APN.ATTENTION = True
    # Hidden width of the attention MLP.
    cfg.MODEL.APN.ATTENTION_DIM = 64
    # "conv": a 1x1 convolution over all stages, which starts as FPN. "add": their sum.
    cfg.MODEL.APN.FUSION = "conv"
