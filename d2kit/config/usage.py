"""Which keys have no effect under the rest of a config. Those that a user sets are refused."""

import logging
from collections.abc import Collection

from detectron2.config import CfgNode

from ..utils.errors import UserError, nearest
from .defaults import packaged_defaults
from .loading import FOR_STOCK_TOOLS, Origin, flatten
from .settings import CLASS_COUNTS, Settings

# Keys under MODEL that d2kit reads, whether the model does or not.
_READ_BY_D2KIT = (
    *CLASS_COUNTS,
    "MODEL.DEVICE",
    "MODEL.LOAD_PROPOSALS",
    "MODEL.META_ARCHITECTURE",
    "MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE",
    "MODEL.WEIGHTS",
)
_NEVER_READ = (
    "FLOAT32_PRECISION",
    "GLOBAL.",
    "SOLVER.NUM_DECAYS",
    "SOLVER.RESCALE_INTERVAL",
)

logger = logging.getLogger(__name__)


def is_the_models(key: str) -> bool:
    return key.startswith("MODEL.") and not key.startswith(_READ_BY_D2KIT)


def unused_keys(cfg: CfgNode, read_by_model: Collection[str] | None) -> dict[str, str]:
    """Each key that has no effect, and why. Without ``read_by_model``, all of MODEL has one."""
    solver, stepwise = cfg.SOLVER, cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupMultiStepLR"
    scheduler = f"SOLVER.LR_SCHEDULER_NAME is {solver.LR_SCHEDULER_NAME}"
    has_windows = cfg.INPUT.WINDOW or cfg.INPUT.SPAN > 1 or cfg.INPUT.PIXEL_SCALE
    rules = [
        (True, _NEVER_READ, "d2kit does not support it"),
        (
            cfg.INPUT.LETTERBOX,
            ("INPUT.MIN_SIZE_", "INPUT.MAX_SIZE_", "DATALOADER.ASPECT_RATIO_GROUPING"),
            "INPUT.LETTERBOX and INPUT.TEST_ZOOM set the sizes, unless the first is 0",
        ),
        (
            cfg.DATALOADER.SAMPLER_TRAIN != "RepeatFactorTrainingSampler",
            ("DATALOADER.REPEAT_",),
            "DATALOADER.SAMPLER_TRAIN is not RepeatFactorTrainingSampler",
        ),
        (
            not cfg.MODEL.LOAD_PROPOSALS,
            ("DATASETS.PRECOMPUTED_PROPOSAL_", "DATASETS.PROPOSAL_FILES_"),
            "MODEL.LOAD_PROPOSALS is false",
        ),
        (
            not cfg.MODEL.KEYPOINT_ON,
            ("TEST.KEYPOINT_OKS_SIGMAS", "MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE"),
            "MODEL.KEYPOINT_ON is false",
        ),
        (cfg.DATALOADER.MAPPER, ("DATALOADER.CACHE_GB",), "the mapper reads the images"),
        (has_windows, ("INPUT.CROP.",), "training takes windows, which crop the images already"),
        (not cfg.INPUT.CROP.ENABLED, ("INPUT.CROP.TYPE", "INPUT.CROP.SIZE"), "ENABLED is false"),
        (
            not cfg.TEST.AUG.ENABLED,
            ("TEST.AUG.FLIP", "TEST.AUG.MAX_SIZE", "TEST.AUG.MIN_SIZES"),
            "TEST.AUG.ENABLED is false",
        ),
        (not cfg.TEST.PRECISE_BN.ENABLED, ("TEST.PRECISE_BN.NUM_ITER",), "ENABLED is false"),
        (not cfg.INPUT.MOSAIC, ("INPUT.MOSAIC_UNTIL",), "INPUT.MOSAIC is 0"),
        (not cfg.DATASETS.PATH, ("DATASETS.TEST_SPLITS",), "it chooses among splits of --data"),
        (not stepwise, ("SOLVER.STEPS", "SOLVER.GAMMA"), scheduler),
        (stepwise, ("SOLVER.BASE_LR_END", "SOLVER.HOLD"), scheduler),
        (has_windows, ("INPUT.SHIFT",), "training takes windows, which lie anywhere on an image"),
        (not cfg.INPUT.WINDOW, ("INPUT.STRETCH",), "there is no INPUT.WINDOW"),
        (not cfg.INPUT.LETTERBOX, ("INPUT.TEST_SQUARE",), "there is no INPUT.LETTERBOX"),
        (not solver.TUNE.BLOCKS, ("SOLVER.TUNE.FROM",), "SOLVER.TUNE.BLOCKS is 0"),
        (
            not cfg.INPUT.WARP_FEATURES,
            ("DATALOADER.FEATURE_CACHE_GB",),
            "INPUT.WARP_FEATURES is false",
        ),
        (
            cfg.INPUT.WARP_FEATURES and not solver.TUNE.BLOCKS,
            ("SOLVER.BACKBONE_LR_FACTOR", "SOLVER.LAYER_DECAY"),
            "the network under the neck is frozen, and SOLVER.TUNE.BLOCKS is 0",
        ),
        (solver.OPTIMIZER != "SGD", ("SOLVER.NESTEROV",), "SOLVER.OPTIMIZER is not SGD"),
        (not solver.EPOCHS, ("SOLVER.ITER_RANGE",), "it bounds SOLVER.EPOCHS, which is 0"),
        (
            not solver.CLIP_GRADIENTS.ENABLED,
            ("SOLVER.CLIP_GRADIENTS.CLIP_", "SOLVER.CLIP_GRADIENTS.NORM_TYPE"),
            "SOLVER.CLIP_GRADIENTS.ENABLED is false",
        ),
    ]
    unused = {}
    # A user's own mapper or hook may read any of that user's keys.
    has_own_readers = cfg.DATALOADER.MAPPER or solver.HOOKS
    for key in flatten(packaged_defaults() if has_own_readers else cfg):
        for applies, beginnings, reason in rules:
            if applies and key.startswith(beginnings):
                unused[key] = reason
        if is_the_models(key) and read_by_model is not None and key not in read_by_model:
            unused[key] = "this config's model does not read it"
    unused |= dict.fromkeys(FOR_STOCK_TOOLS, "a run writes it for Detectron2's own tools")
    return unused


def refuse_unused(settings: Settings, read_by_model: Collection[str] | None) -> None:
    """A base file or a whole config may serve other models too, so it gets a warning."""
    unused, ignored = unused_keys(settings.config(), read_by_model), []
    for key, layer in settings.given.items():
        if key not in unused or not settings.has_new_value(key):
            continue
        if layer.origin >= Origin.FILE:
            twins = [k for k in read_by_model or () if k.endswith(f".{key.rpartition('.')[2]}")]
            hint = nearest(key, twins) or " Leave it out."
            raise UserError(f"{layer.source}: {key} would have no effect: {unused[key]}.{hint}")
        ignored.append(key)
    if ignored:
        logger.warning(f"These keys have no effect on this run: {', '.join(ignored)}")
