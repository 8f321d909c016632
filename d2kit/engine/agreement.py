"""Refuse a config that disagrees with the one stored in a checkpoint."""

import logging

from detectron2.config import CfgNode

from ..config import flatten
from ..utils.errors import UserError

# A resumed run may change any other key, and these under MODEL.
_FIXED_ON_RESUME = (
    "MODEL.",
    "SOLVER.OPTIMIZER",
    "SOLVER.IMS_PER_BATCH",
    "DATASETS.CLASSES",
    "SEED",
)
_FREE_ON_RESUME = (".DEVICE", ".WEIGHTS", ".WEIGHTS_CONFIG", ".PRETRAINED", "_TEST")
# The ends of keys that change what the heads' weights mean, though the weights would still load.
_FIXED_ON_SCORING = (
    ".ANCHOR_GENERATOR.SIZES",
    ".ANCHOR_GENERATOR.ASPECT_RATIOS",
    ".ANCHOR_GENERATOR.OFFSET",
    ".BBOX_REG_WEIGHTS",
    ".IN_FEATURES",
    ".POOLER_RESOLUTION",
    ".POOLER_TYPE",
    ".RES5_DILATION",
)

logger = logging.getLogger(__name__)


def check_resume(cfg: CfgNode, stored: CfgNode | None, source: str) -> None:
    if stored is None:
        raise UserError(
            f"{source} is not d2kit's. Start from it with MODEL.WEIGHTS in a new folder."
        )
    for key, before, value in _changes(stored, cfg):
        if key.startswith(_FIXED_ON_RESUME) and not key.endswith(_FREE_ON_RESUME):
            raise UserError(
                f"{key} is {value}, but {source} was trained with {before}, and a resumed run "
                "cannot change it. Give the run's own config.yaml as --config-file, or fine-tune "
                "with MODEL.WEIGHTS in a new OUTPUT_DIR."
            )
        logger.info(f"{key} changes from {before} to {value} for the rest of the run.")


def check_scoring(cfg: CfgNode, stored: CfgNode, source: str) -> None:
    # Another kind of model is refused for its weights, which says more than its unused keys would.
    if cfg.MODEL.META_ARCHITECTURE != stored.MODEL.META_ARCHITECTURE:
        return
    for key, before, value in _changes(stored, cfg):
        if key.endswith(_FIXED_ON_SCORING):
            raise UserError(
                f"{source} was trained with {key} {before}, and would score wrongly with {value}. "
                "Give the run's own config.yaml as --config-file."
            )


def _changes(stored: CfgNode, cfg: CfgNode) -> list[tuple[str, object, object]]:
    before = flatten(stored)
    return [
        (key, before[key], value)
        for key, value in flatten(cfg).items()
        if _listed(before[key]) != _listed(value) and key != "OUTPUT_DIR"
    ]


def _listed(value: object) -> object:
    return [_listed(v) for v in value] if isinstance(value, list | tuple) else value
