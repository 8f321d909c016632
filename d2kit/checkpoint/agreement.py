"""Refuse a config that disagrees with the one stored in a checkpoint."""

from typing import Any

from detectron2.config import CfgNode

from apn_d2.convert import HIDDEN_SETTINGS

from ..config import flatten, same
from ..utils.errors import UserError

# A resumed run may change any other key, and these under MODEL.
_FIXED_ON_RESUME = (
    "MODEL.",
    "SOLVER.OPTIMIZER",
    "SOLVER.TUNE.BLOCKS",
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
    ".POOLER_SAMPLING_RATIO",
    ".TIMM.NAME",
    "DATASETS.CLASSES",
)


def check_resume(cfg: CfgNode, stored: CfgNode, source: str) -> None:
    for key, (before, value) in differences(stored, cfg).items():
        if key.startswith(_FIXED_ON_RESUME) and not key.endswith(_FREE_ON_RESUME):
            raise UserError(
                f"{key} is {value}, but {source} was trained with {before}, and a resumed run "
                "cannot change it. Leave the key out, or fine-tune with MODEL.WEIGHTS in a new "
                "OUTPUT_DIR."
            )


def check_scoring(cfg: CfgNode, stored: CfgNode, source: str) -> None:
    for key, (before, value) in differences(stored, cfg).items():
        if key.endswith(_FIXED_ON_SCORING) or key in HIDDEN_SETTINGS:
            raise UserError(
                f"{source} was trained with {key} {before}, and would score wrongly with {value}. "
                "Leave the key out."
            )


def differences(stored: CfgNode, cfg: CfgNode) -> dict[str, tuple[Any, Any]]:
    """The stored value and the new one, of each key in which they differ."""
    before = flatten(stored)
    return {
        k: (before[k], value) for k, value in flatten(cfg).items() if not same(before[k], value)
    }
