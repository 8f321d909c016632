"""The plan's rules for what the model learns, and for which path feeds it."""

from ..config import Settings
from ..config.settings import NEUTRAL_VIEW
from ..config.tasks import Task, task_of
from ..data.statistics import SplitStatistics, Statistics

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
        settings.choose("INPUT.MIN_SIZE_TRAIN", [side], "")
        for key in ("INPUT.MAX_SIZE_TRAIN", "INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST"):
            settings.choose(key, side, "")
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


def drop_foreign_expectations(settings: Settings) -> None:
    """A packaged config's expected scores are those on its own data."""
    has_own_data = settings["DATASETS.PATH"] or settings.has_new_value("DATASETS.TEST")
    if has_own_data and settings.is_free("TEST.EXPECTED_RESULTS") and not settings.is_continued:
        settings.choose("TEST.EXPECTED_RESULTS", [], "they are for other data")
