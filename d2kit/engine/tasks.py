"""The plan's rules for what the model learns, and for which path feeds it."""

import logging

from ..config import Settings
from ..config.loading import TEST_SIZES
from ..config.settings import NEUTRAL_VIEW
from ..config.tasks import Task, task_of
from ..data.keypoints import Skeleton
from ..data.statistics import SplitStatistics, Statistics
from ..evaluation.keypoints import usual_sigmas
from ..utils.errors import UserError

# A mapper reads, resizes and augments the images itself, so these keys must ask for nothing.
_LEFT_TO_A_MAPPER = {
    "INPUT.BANDS": [],
    "INPUT.HSV": [0.0, 0.0, 0.0],
    "INPUT.MOSAIC": 0.0,
    "INPUT.SCALE": 0.0,
    "INPUT.SHIFT": 0.0,
    "INPUT.TEST_ZOOM": 1.0,
    "INPUT.WARP_FEATURES": False,
    "SOLVER.TUNE.BLOCKS": 0,
    "TEST.GROW_LIMITS": False,
    "TEST.SCALE": "auto",
    **{
        key: NEUTRAL_VIEW[key]
        for key in ("INPUT.PIXEL_RANGE", "INPUT.PIXEL_SCALE", "INPUT.SPAN", "TEST.TILE")
    },
}
_BY_THE_MAPPER = "the mapper makes the samples"

logger = logging.getLogger(__name__)


def with_mapper(asked: Settings) -> Settings:
    """The plan's step before the data is read: whether the run takes Detectron2's path."""
    settings, task = asked.copy(), task_of(asked.config())
    if task != Task.OBJECTS and not settings["DATALOADER.MAPPER"]:
        mapper = "RotatedMapper" if task == Task.ROTATED else "DatasetMapper"
        settings.require("DATALOADER.MAPPER", mapper, f"the fast path has no {task.value}")
    if not settings["DATALOADER.MAPPER"]:
        return settings
    for key, value in _LEFT_TO_A_MAPPER.items():
        if settings.is_auto(key):
            settings.choose(key, value, "")
        settings.require(key, value, _BY_THE_MAPPER)
    for key in ("SPEED.FAST", "SOLVER.AMP.ENABLED", "TEST.AMP"):
        if settings.is_free(key) and not settings.is_continued:
            settings.choose(key, False, "")
    return settings


def suit_the_mapper(settings: Settings, data: Statistics) -> None:
    """Say in Detectron2's own keys what the mapper is to do."""
    if not settings["DATALOADER.MAPPER"]:
        return
    if side := settings["INPUT.LETTERBOX"]:
        settings.require("INPUT.WINDOW", [], _BY_THE_MAPPER)
        settings.choose("INPUT.LETTERBOX", 0, "the mapper resizes to the same side")
        sizes = dict.fromkeys(("INPUT.MAX_SIZE_TRAIN", *TEST_SIZES), side)
        for key, value in (sizes | {"INPUT.MIN_SIZE_TRAIN": [side]}).items():
            if settings.on_command_line(key):
                settings.require(key, value, "INPUT.LETTERBOX sets the sizes")
            settings.choose(key, value, "")
    if data.train and data.train.extents:
        logger.warning(
            "Some images have more than 8 bits. Detectron2's own mapper cuts their values at 255."
        )
    if data.train and data.train.has_rle and settings["MODEL.MASK_ON"]:
        settings.require("INPUT.MASK_FORMAT", "bitmask", "some masks are RLE")
    if data.train and task_of(settings.config()).has_stuff:
        for name, value in data.stuff.items():
            settings.choose(f"MODEL.SEM_SEG_HEAD.{name}", value, "as in the data")


def choose_tasks(
    settings: Settings, train: SplitStatistics, keys_read: frozenset[str] | None
) -> None:
    boxes_only = keys_read is not None and "MODEL.MASK_ON" not in keys_read
    if settings.is_auto("MODEL.MASK_ON") and boxes_only:
        settings.choose("MODEL.MASK_ON", False, "the model has no mask head")
    elif settings.is_auto("MODEL.MASK_ON") and train.has_masks:
        settings.choose("MODEL.MASK_ON", True, "the data has masks")
    elif settings["MODEL.MASK_ON"] and not train.has_masks:
        settings.require("MODEL.MASK_ON", False, "the data has no masks")
    if settings["MODEL.KEYPOINT_ON"]:
        _suit_the_keypoints(settings, train.skeleton)


def _suit_the_keypoints(settings: Settings, skeleton: Skeleton) -> None:
    if not skeleton:
        settings.require("MODEL.KEYPOINT_ON", False, "the data has no keypoints")
        return
    count, key = len(skeleton), "TEST.KEYPOINT_OKS_SIGMAS"
    settings.require("DATASETS.KEYPOINT_NAMES", list(skeleton.names), "")
    settings.choose("MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS", count, "as in the data")
    if not settings[key]:
        reason = "COCO's for a person" if count == 17 else "the mean of COCO's for a person"
        settings.choose(key, usual_sigmas(count), reason)
    if len(settings[key]) != count:
        raise UserError(f"{key} has {len(settings[key])} values, and the data {count} keypoints")
    if not skeleton.mirrored and count > 1 and settings.is_free("INPUT.RANDOM_FLIP"):
        reason = "the data does not say which keypoints a mirror exchanges"
        settings.choose("INPUT.RANDOM_FLIP", "none", reason)


def drop_foreign_expectations(settings: Settings) -> None:
    """A packaged config's expected scores are those on its own data."""
    has_own_data = settings["DATASETS.PATH"] or settings.has_new_value("DATASETS.TEST")
    if has_own_data and settings.is_free("TEST.EXPECTED_RESULTS") and not settings.is_continued:
        settings.choose("TEST.EXPECTED_RESULTS", [], "they are for other data")
