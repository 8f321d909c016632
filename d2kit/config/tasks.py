"""What a config's model predicts, and so whether the fast path can feed and score it."""

from enum import Enum

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, PanopticFPN, ProposalNetwork, SemanticSegmentor


class Task(Enum):
    OBJECTS = "upright boxes, masks and keypoints"
    OBJECTS_FROM_PROPOSALS = "precomputed proposals"
    PANOPTIC = "panoptic segmentation"
    PROPOSALS = "proposals alone"
    ROTATED = "rotated boxes"
    SEMANTIC = "semantic segmentation"

    @property
    def has_stuff(self) -> bool:
        return self in (Task.PANOPTIC, Task.SEMANTIC)


_BY_MODEL = {
    PanopticFPN: Task.PANOPTIC,
    ProposalNetwork: Task.PROPOSALS,
    SemanticSegmentor: Task.SEMANTIC,
}


def model_is(cfg: CfgNode, kind: type) -> bool:
    builder = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)
    return isinstance(builder, type) and issubclass(builder, kind)


def task_of(cfg: CfgNode) -> Task:
    for kind, task in _BY_MODEL.items():
        if model_is(cfg, kind):
            return task
    if cfg.MODEL.ANCHOR_GENERATOR.NAME == "RotatedAnchorGenerator":
        return Task.ROTATED
    return Task.OBJECTS_FROM_PROPOSALS if cfg.MODEL.LOAD_PROPOSALS else Task.OBJECTS
