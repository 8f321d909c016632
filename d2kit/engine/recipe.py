"""The plan's rules for the default model, from the training data and the device.

docs/default.md gives them as a table. They apply to the keys that are ``auto``.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..checkpoint.weights import TIMM_SCHEME
from ..config import Settings
from ..data.scale import LARGE, DefaultView, default_view
from ..data.statistics import SplitStatistics
from .viewing import choose_scale, scale_of, training_side

_TRANSFORMER, _CONVOLUTIONAL = "vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"
_FEW_IMAGES = 600
# What shapes the model, and so must stay as it is when a run is fine-tuned.
_MODEL_KEYS = ("MODEL.TIMM.NAME", "MODEL.TIMM.FROZEN", "MODEL.FOUNDATION.", "MODEL.DIAGNET.HEAD.")


def _choose(settings: Settings, reason: str, values: dict[str, Any]) -> None:
    """The reason stands beside the first key. The table leaves out the rest, which follow it."""
    for key, value in values.items():
        if settings.is_auto(key):
            settings.choose(key, value, reason)
            reason = ""


def with_trunk(asked: Settings, train: SplitStatistics, trained_as: dict[str, Any]) -> Settings:
    """The plan's first step. The rest needs the weights that this one chooses.

    Args:
        trained_as: the config of the run that is fine-tuned, if one is.
    """
    settings = asked.copy()
    if trained_as.get("MODEL.META_ARCHITECTURE") == settings["MODEL.META_ARCHITECTURE"]:
        has_open_model = settings.is_auto("MODEL.DIAGNET.HEAD.IN_FEATURES")
        for key, value in trained_as.items():
            if has_open_model and key.startswith(_MODEL_KEYS) and settings.is_free(key):
                settings.choose(key, value, "as in the run that is fine-tuned")
    if settings.is_auto("MODEL.TIMM.NAME"):
        weights = settings["MODEL.WEIGHTS"]
        if weights.startswith(TIMM_SCHEME):
            name, reason = weights.removeprefix(TIMM_SCHEME), "the network of MODEL.WEIGHTS"
        elif default_view(train).fine_strides:
            name, reason = _CONVOLUTIONAL, "the objects are tiny, which needs fine strides"
        else:
            name, reason = _TRANSFORMER, "its features serve without tuning"
        _choose(settings, reason, {"MODEL.TIMM.NAME": name.partition(".")[0]})
        _choose(settings, "", {"MODEL.WEIGHTS": TIMM_SCHEME + name})
        if name == _CONVOLUTIONAL and default_view(train).fine_strides:
            maps = ["res2", "res3", "res4"]
            _choose(
                settings, "", {"MODEL.TIMM.FROZEN": False, "MODEL.FOUNDATION.TRUNK_FEATURES": maps}
            )
        elif name == _TRANSFORMER and np.median(train.object_sizes) < LARGE:
            maps = ["block6", "block9", "block12"]
            _choose(settings, "", {"MODEL.FOUNDATION.TRUNK_FEATURES": maps})
    frozen = settings["MODEL.WEIGHTS"] != "" or settings["MODEL.TIMM.PRETRAINED"]
    _choose(settings, "", {"MODEL.TIMM.FROZEN": frozen, "MODEL.FOUNDATION.TRUNK_FEATURES": []})
    _choose(settings, "", {"MODEL.WEIGHTS": TIMM_SCHEME + settings["MODEL.TIMM.NAME"]})
    return settings


def has_frozen_trunk(settings: Settings) -> bool:
    last_stage = max(int(name[-1]) for name in settings["MODEL.RESNETS.OUT_FEATURES"])
    return settings["MODEL.TIMM.FROZEN"] or settings["MODEL.BACKBONE.FREEZE_AT"] >= last_stage


def choose_recipe(settings: Settings, train: SplitStatistics, device: str, processes: int) -> None:
    view = default_view(train, on_cpu=device == "cpu")
    is_default_model = settings.is_auto("INPUT.WINDOW")
    size = np.median(train.object_sizes)
    reason = f"the median object spans {size:.1%} of its image, and there are {train.images:,}"
    _choose(settings, reason, {"INPUT.LETTERBOX": view.side})
    choose_scale(settings, train, view if is_default_model else None)
    seen = _Seen.of(settings, train)
    _choose_window(settings, train, view, seen)
    _choose_widths(settings, seen)
    _choose_augmentation(settings, view, seen)
    _choose_length(settings, seen, device, processes)


class _Seen(NamedTuple):
    """The training data at its scale, as if it were cut into images that fit the letterbox."""

    images: int
    object_sizes: np.ndarray  # as shares of the letterbox
    fewest_samples: int  # to see each image four times, and all of the area once

    @classmethod
    def of(cls, settings: Settings, train: SplitStatistics) -> "_Seen":
        side, scale = training_side(settings, train), scale_of(settings)
        images = round(scale.areas(train, side).sum())
        # A window is about half of such an image.
        fewest = max(4 * train.images, 2 * images)
        return cls(images, scale.object_pixels(train, side) / side, fewest)

    @property
    def are_large(self) -> bool:
        return bool(np.median(self.object_sizes) >= LARGE)


def _choose_window(
    settings: Settings, train: SplitStatistics, view: DefaultView, seen: _Seen
) -> None:
    """The windows leave out most of the padding, and some of the image."""
    height, width = np.median(train.image_sizes / train.image_sides[:, None], axis=0)
    if view.fine_strides:
        shares = [min(view.side / training_side(settings, train), 1.0)] * 2
    elif seen.are_large:
        shares = [0.83, 0.91]
    else:
        shares = [min(320 / min(view.side, training_side(settings, train)), 1.0)] * 2
    _choose(settings, "", {"INPUT.WINDOW": shares[::-1] if height > width else shares})


def _spread(sizes: np.ndarray) -> float:
    """The log of the ratio between the quartiles."""
    lower, upper = np.quantile(sizes, [0.25, 0.75])
    return math.log(upper / lower)


def _choose_widths(settings: Settings, train: _Seen) -> None:
    are_large = train.are_large
    levels = ["p4", "p5"] if are_large else ["p3", "p4", "p5"]
    reason = "most objects are large" if are_large else "small objects need stride 8"
    _choose(settings, reason, {"MODEL.DIAGNET.HEAD.IN_FEATURES": levels})
    channels = 128 if are_large and train.images > _FEW_IMAGES else 96
    per_image = len(train.object_sizes) / train.images
    boxes = 32 if per_image < 10 else 48 if per_image < 30 else 64
    widths = {"MODEL.FOUNDATION.CHANNELS": channels, "MODEL.FOUNDATION.BOXES_PER_IMAGE": boxes}
    widths["MODEL.FOUNDATION.MASKS_PER_IMAGE"] = 6 if per_image < 30 else 12
    _choose(settings, "", widths)


def _choose_augmentation(settings: Settings, view: DefaultView, train: _Seen) -> None:
    if _spread(train.object_sizes) < 0.4:
        zoom, mosaic, reason = 0.2, 0.3, "objects are all of a size"
    else:
        zoom, mosaic, reason = 0.35, 0.5, "objects vary in size"
    _choose(
        settings,
        reason,
        {"INPUT.SCALE": zoom, "INPUT.MOSAIC": 0.0 if view.fine_strides else mosaic},
    )


def _choose_length(settings: Settings, train: _Seen, device: str, processes: int) -> None:
    """On a CPU, a few thousand images take ten minutes of two cores, and fewer take less."""
    are_large = train.are_large
    blocks, tune_from, trunk_rate = 0, 0.0, 0.1
    if not has_frozen_trunk(settings):
        batch, samples, reason = 4, 8000, "the whole trunk is trained"
    elif train.images > _FEW_IMAGES:
        batch, samples = 12, min(40 * train.images, 27_000 if are_large else 15_000)
        reason = "with this many images, a CPU's time is better spent on cached features"
    elif are_large:
        batch, samples, blocks, tune_from, trunk_rate = 8, 8000, 4, 0.85, 0.025
        reason = "few images gain from true features of augmented pixels"
    else:
        batch, samples, blocks, tune_from, trunk_rate = 4, 4000, 8, 0.6, 0.03
        reason = "small objects gain from a tuned trunk"
    if device != "cpu":
        samples *= 3
        if has_frozen_trunk(settings) and not blocks:
            blocks, tune_from, trunk_rate, reason = 8, 0.7, 0.015, "a GPU has time for it"
    samples = max(round(samples * min(math.sqrt(train.images / 50), 1)), train.fewest_samples)

    parts = processes * settings["SOLVER.ACCUMULATION"]
    batch = math.ceil(batch / parts) * parts
    _choose(settings, f"the data is worth {train.images:,} images", {"SOLVER.IMS_PER_BATCH": batch})
    steps = math.ceil(samples / settings["SOLVER.IMS_PER_BATCH"])
    by_steps = "" if settings["SOLVER.EPOCHS"] else f"{samples:,} samples"
    _choose(settings, by_steps, {"SOLVER.MAX_ITER": steps})
    if settings["INPUT.WARP_FEATURES"] is False:
        blocks = 0  # There is no first phase to follow.
    _choose(settings, reason, {"SOLVER.TUNE.BLOCKS": blocks})
    if settings["SOLVER.TUNE.BLOCKS"] and not blocks:  # The user asks for a second phase.
        tune_from, trunk_rate = 0.85, 0.025
    decay = 0.8 if settings["SOLVER.TUNE.BLOCKS"] else 1.0
    rates = {"SOLVER.BACKBONE_LR_FACTOR": trunk_rate, "SOLVER.LAYER_DECAY": decay}
    _choose(settings, "", {"SOLVER.TUNE.FROM": tune_from, **rates})
