"""Config keys of the timm backbone."""

from detectron2.config import CfgNode


def add_timm_config(cfg: CfgNode) -> None:
    """Add ``MODEL.TIMM``, unless another package's ``add_*_config`` already has."""
    if "TIMM" in cfg.MODEL:
        return
    timm = cfg.MODEL.TIMM = CfgNode()
    # Any timm model that supports features_only. Its maps are named res2..res5 by stride.
    timm.NAME = "darknet53"
    # Download timm's weights while building. Most need RGB input and ImageNet's mean and std.
    timm.PRETRAINED = False
    # Train none of the network: neither its weights nor its norms' statistics.
    timm.FROZEN = False
