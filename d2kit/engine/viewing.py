"""The plan's rules for what any model sees: pixel values, scale, tiles and limits on detections."""

import logging
import math

import numpy as np

from ..config import Settings
from ..config.defaults import AUTO_IN_VIEW
from ..config.settings import DETECTION_LIMITS, NEUTRAL_VIEW
from ..data import scale as rules
from ..data.levels import shared_range
from ..data.scale import Scale
from ..data.statistics import SplitStatistics, Statistics

logger = logging.getLogger(__name__)


def training_side(settings: Settings, train: SplitStatistics) -> int:
    """The letterbox, or the longer side that Detectron2's sizes give a typical image."""
    if side := settings["INPUT.LETTERBOX"]:
        return side
    short = np.max(settings["INPUT.MIN_SIZE_TRAIN"]) or np.median(train.image_sizes.min(1))
    aspect = np.median(train.image_sides / train.image_sizes.min(1))
    return int(min(short * aspect, settings["INPUT.MAX_SIZE_TRAIN"]))


def scale_of(settings: Settings) -> Scale:
    return Scale(settings["INPUT.SPAN"], settings["INPUT.PIXEL_SCALE"])


def choose_scale(
    settings: Settings, train: SplitStatistics, view: rules.DefaultView | None
) -> None:
    """
    Args:
        view: the default model's; None for any other.
    """
    side, keys = training_side(settings, train), ("INPUT.SPAN", "INPUT.PIXEL_SCALE")
    has_own_zoom = "INPUT.TEST_ZOOM" in settings.given and not settings.is_auto("INPUT.TEST_ZOOM")
    scale = Scale()
    if all(map(settings.is_auto, keys)) and not has_own_zoom and not settings["INPUT.CROP.ENABLED"]:
        scale = rules.choose_scale(train, side, *([view.wanted] if view else []))
    for key, value in zip(keys, scale[:2], strict=True):
        settings.choose_if_auto(key, value, scale.reason if value != NEUTRAL_VIEW[key] else "")

    scale = scale_of(settings)
    median = np.median(scale.object_pixels(train, side))
    if median < rules.SMALLEST / 2 and not train.is_benchmark:
        logger.warning(
            f"The model will see the median object at {median:.1f} px, and miss most objects. "
            "Raise INPUT.SPAN or INPUT.PIXEL_SCALE, or leave them and INPUT.TEST_ZOOM out."
        )
    tile = rules.choose_tile(train, scale, side, view.most_sides if view else 2)
    if scale.needs_windows:
        settings.choose_if_auto("TEST.TILE", tile, "larger images are tested in tiles")
    overlap = rules.choose_overlap(train, scale, side, tile)
    settings.choose_if_auto("TEST.TILE_OVERLAP", overlap, "")


def choose_the_rest(settings: Settings, data: Statistics) -> None:
    """Without training data, what is still open leaves images as they are."""
    if (train := data.train) is not None:
        _choose_pixel_range(settings, train)
        if not settings.is_continued:
            sides = [int(np.median(train.image_sides)), int(train.image_sides.max())]
            settings.choose_if_auto("DATASETS.IMAGE_SIDES", [] if train.is_benchmark else sides, "")
    has_protocol = any(split.is_benchmark for split in (train, data.scored) if split)
    own_limit = not all(map(settings.is_free, DETECTION_LIMITS))
    settings.choose_if_auto("TEST.GROW_LIMITS", not has_protocol and not own_limit, "")
    for key in AUTO_IN_VIEW:
        settings.choose_if_auto(key, NEUTRAL_VIEW[key], "")
    settings.choose_if_auto("INPUT.TEST_ZOOM", 1.0, "")
    if train is not None and not train.is_benchmark:
        _allow_for_crowds(settings, train)


def _choose_pixel_range(settings: Settings, train: SplitStatistics) -> None:
    if settings.is_auto("INPUT.PIXEL_RANGE") and train.extents:
        shared = shared_range(train.extents)
        reason = "these values become 0 to 255" if shared else "each image has a range of its own"
        settings.choose("INPUT.PIXEL_RANGE", list(shared or ()), reason)
        settings.choose_if_auto("INPUT.PIXEL_FALLBACK", bool(shared), "")


def _allow_for_crowds(settings: Settings, train: SplitStatistics) -> None:
    """Limits grow as needed, but that takes a second pass, which an exported file cannot make."""
    side, scale = training_side(settings, train), scale_of(settings)
    pixels = train.image_sizes.prod(1) * scale.factors(train, side) ** 2
    seen = ((settings["TEST.TILE"] or side) ** 2 / pixels).clip(max=1)
    most = int((np.bincount(train.owners, minlength=train.images) * seen).max())

    head = "MODEL.DIAGNET.HEAD."
    if settings[head + "NAME"] == "fc" and most > settings[head + "FC_GRID"] ** 2:
        logger.warning(
            f"An image has {most} objects, and the fully connected head finds one in each of its "
            f"{settings[head + 'FC_GRID'] ** 2} cells. Raise {head}FC_GRID or INPUT.SPAN."
        )
    if most <= 100:
        return
    limit = 100 * math.ceil(2 * most / 100)
    for key, factor in DETECTION_LIMITS.items():
        if settings.is_free(key):
            reason = f"the model sees up to {most} objects at once" if factor == 1 else ""
            settings.choose(key, max(settings[key], factor * limit), reason)
