"""The plan: from what the user asks, the data, the weights and the machine to a finished config.

Nothing here reads a file, and nothing else changes a config.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from timm_d2 import traces_at_any_size

from ..config import AUTO, Plan, Settings
from ..config.defaults import AUTO_IN_MODEL
from ..config.settings import CLASS_COUNTS, command_line
from ..config.usage import refuse_unused
from ..config.validation import validate
from ..data.loader import suitable_workers
from ..data.sampler import BatchPlan
from ..data.statistics import SplitStatistics, Statistics
from ..utils.errors import UserError
from .recipe import choose_recipe, has_frozen_trunk
from .schedule import Schedule
from .tasks import choose_tasks, drop_foreign_expectations, suit_the_mapper
from .viewing import choose_the_rest

# A benchmark's step count on other data is cut to this many epochs.
_MAX_EPOCHS, _MIN_STEPS, _LONG_SCHEDULE = 100, 1000, 18_000
_PIXEL_SETTINGS = ("INPUT.FORMAT", "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD")
# A run that continues chooses these again, as its length or its data may have changed.
_CHOSEN_AGAIN = ("SOLVER.CHECKPOINT_PERIOD", "TEST.EVAL_PERIOD", "DATALOADER.NUM_WORKERS")


@dataclass(frozen=True)
class Machine:
    device: str
    cores: int  # for each process
    processes: int = 1
    seed: int = 0  # drawn at random, for SEED auto


@dataclass(frozen=True)
class Needs:
    """What the weights and the model need of a config."""

    source: str = ""  # of the weights; empty to start from scratch
    settings: dict[str, Any] = field(default_factory=dict)  # that the weights were trained under
    keys_read: frozenset[str] | None = None  # by the model; needed only if the user gave any


def make_plan(asked: Settings, data: Statistics, needs: Needs, machine: Machine) -> Plan:
    settings = asked.copy()
    for key in _CHOSEN_AGAIN:
        if key in settings.changes and key not in settings.given:
            settings.values[key] = AUTO
    _suit_the_machine(settings, machine)
    _suit_the_weights(settings, needs, trains=data.train is not None)
    _take_the_classes(settings, data)
    if data.train is not None:
        choose_tasks(settings, data.train, needs.keys_read)
        if len(data.train.owners):  # Semantic labels have no objects to choose by.
            choose_recipe(settings, data.train, machine.device, machine.processes)
        _choose_the_phases(settings)
    elif open_keys := [key for key in AUTO_IN_MODEL if settings.is_auto(key)]:
        raise UserError(f"{open_keys[0]} is auto, and scoring has no training data to choose by")
    _choose_the_padding(settings, needs)
    suit_the_mapper(settings, data)
    drop_foreign_expectations(settings)
    choose_the_rest(settings, data)
    if data.train is not None:
        _choose_the_schedule(settings, data.train, data.scored, machine)
    validate(settings.config())
    refuse_unused(settings, needs.keys_read)
    return Plan(settings.config(), tuple(settings.changes.values()), settings.recipe)


def describe(plan: Plan) -> str:
    """The plan as a table of setting, value and reason."""
    rows = [(c.key, _shortened(c.value), c.reason) for c in plan.changes if c.reason]
    return tabulate(rows, ["setting", "value", "reason"], disable_numparse=True)


def _shortened(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 32 else f"{text[:29]}..."


def output_folder(settings: Settings, config_file: Path) -> str:
    """OUTPUT_DIR, which must be known before the rest: it may hold the plan to start from."""
    if not settings.is_auto("OUTPUT_DIR"):
        return str(Path(settings["OUTPUT_DIR"]).expanduser())
    data = settings["DATASETS.PATH"]
    return f"output/{config_file.stem}" + (f"-{Path(data).resolve().stem}" if data else "")


def scaled_to_batch(asked: Settings, batch_size: int | None, processes: int) -> Settings:
    """Keep the number of images seen, and scale the rate: linearly for SGD, by root for AdamW."""
    settings, before = asked.copy(), asked["SOLVER.IMS_PER_BATCH"]
    if batch_size is not None:
        if batch_size < 1:
            raise UserError(f"The batch size must be at least 1, not {batch_size}")
        settings.choose("SOLVER.IMS_PER_BATCH", batch_size, "--batch-size")
        settings.given = settings.given | {"SOLVER.IMS_PER_BATCH": command_line([])}
    elif before != AUTO and (reference := settings["SOLVER.REFERENCE_WORLD_SIZE"]):
        reason = f"{processes} processes, where the config is for {reference}"
        settings.choose("SOLVER.IMS_PER_BATCH", round(before * processes / reference), reason)
        settings.choose("SOLVER.REFERENCE_WORLD_SIZE", processes, "")
    if before in (AUTO, settings["SOLVER.IMS_PER_BATCH"]):
        return settings
    ratio, reason = settings["SOLVER.IMS_PER_BATCH"] / before, f"scaled from a batch of {before}"
    factor = ratio if settings["SOLVER.OPTIMIZER"] == "SGD" else math.sqrt(ratio)
    for key in ("SOLVER.BASE_LR", "SOLVER.BASE_LR_END"):
        settings.choose(key, settings[key] * factor, reason)
    for key in ("SOLVER.MAX_ITER", "SOLVER.WARMUP_ITERS"):
        if not settings.is_auto(key):
            settings.choose(key, math.ceil(settings[key] / ratio), reason)
    for key in ("SOLVER.STEPS", "SOLVER.ITER_RANGE"):
        settings.choose(key, [math.ceil(step / ratio) for step in settings[key]], reason)
    return settings


def _suit_the_machine(settings: Settings, machine: Machine) -> None:
    found = "PyTorch finds a GPU" if machine.device == "cuda" else "PyTorch finds no GPU"
    settings.choose("MODEL.DEVICE", machine.device, found)
    if settings.is_auto("DATALOADER.NUM_WORKERS"):
        workers = suitable_workers(machine.device, machine.cores)
        settings.choose("DATALOADER.NUM_WORKERS", workers, f"{machine.cores} cores")
    if settings.is_auto("SEED") or settings["SEED"] < 0:
        settings.choose("SEED", machine.seed, "drawn at random")


def _suit_the_weights(settings: Settings, needs: Needs, trains: bool) -> None:
    if not needs.source:
        if trains:
            _unfreeze_for_scratch(settings, needs)
        return
    settings.require("MODEL.TIMM.PRETRAINED", False, "MODEL.WEIGHTS gives the weights")
    for key, value in needs.settings.items():
        settings.require(key, value, f"{needs.source} was trained so")
    # Caffe2's files say only that they are BGR, and so take the rest from a config that is too.
    is_known = needs.settings and (
        len(needs.settings) > 1 or "INPUT.FORMAT" not in settings.changes
    )
    if not is_known and not all(key in settings.given for key in _PIXEL_SETTINGS):
        raise UserError(
            f"{needs.source} does not say which pixel mean, channel order and strides it was "
            "trained with. Set MODEL.WEIGHTS_CONFIG to its config: a file, or a model zoo name "
            "such as COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml."
        )


def _unfreeze_for_scratch(settings: Settings, needs: Needs) -> None:
    """Frozen norms and layers suit pretrained weights. With random ones, training diverges."""
    reason = "MODEL.WEIGHTS is empty, so nothing is frozen"
    keys = {"MODEL.RESNETS.NORM": "BN", "MODEL.BACKBONE.FREEZE_AT": 0}
    has_resnet = "MODEL.RESNETS.NORM" in (needs.keys_read or ())
    is_frozen = has_resnet and settings["MODEL.RESNETS.NORM"] == "FrozenBN"
    if is_frozen and all(map(settings.is_free, keys)):
        for key, value in keys.items():
            settings.choose(key, value, reason)


def _take_the_classes(settings: Settings, data: Statistics) -> None:
    count = len(data.classes)
    settings.require("DATASETS.CLASSES", list(data.classes), "as in the data")
    settings.require("DATASETS.CATEGORY_IDS", list(data.category_ids), "")
    for key in CLASS_COUNTS:
        # Stock configs must state a count, and so a user's own often holds an old one.
        given = f"the data has {count} classes, not {settings[key]}"
        settings.choose(key, count, given if key in settings.given else "")


def _choose_the_padding(settings: Settings, needs: Needs) -> None:
    if not settings.is_auto("INPUT.TEST_SQUARE"):
        return
    read, reason = needs.keys_read or (), ""
    if "MODEL.TIMM.NAME" in read and not traces_at_any_size(settings["MODEL.TIMM.NAME"]):
        reason = "this network exports at one size only"
    elif settings["MODEL.DIAGNET.HEAD.NAME"] == "fc" or not settings["MODEL.DIAGNET.RESIDUAL"]:
        reason = "this model's cells are fixed parts of the square"
    settings.choose("INPUT.TEST_SQUARE", bool(reason), reason)


def _choose_the_phases(settings: Settings) -> None:
    if settings.is_auto("INPUT.WARP_FEATURES"):
        is_frozen = has_frozen_trunk(settings)
        reason = "the trunk is frozen, so its features are cached" if is_frozen else ""
        settings.choose("INPUT.WARP_FEATURES", is_frozen, reason)
    if settings["SOLVER.TUNE.BLOCKS"] and not settings["INPUT.WARP_FEATURES"]:
        raise UserError("SOLVER.TUNE.BLOCKS needs a frozen trunk, and INPUT.WARP_FEATURES")
    if settings["INPUT.WARP_FEATURES"] and settings.is_free("SPEED.CUDA_GRAPHS"):
        settings.choose("SPEED.CUDA_GRAPHS", False, "")  # They have not run with cached maps.


def _choose_the_schedule(
    settings: Settings, train: SplitStatistics, scored: SplitStatistics | None, machine: Machine
) -> None:
    validate(cfg := settings.config())
    batch, parts = cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.ACCUMULATION
    if batch % (machine.processes * parts):
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {batch}, which {machine.processes} processes x "
            f"SOLVER.ACCUMULATION {parts} do not divide"
        )
    epoch = BatchPlan.from_config(
        cfg, train.image_sizes, train.owners, train.labels
    ).steps_per_epoch
    key = "MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS"
    if cfg.MODEL.DIAGNET.DIAGONAL.ALTERNATE and settings.is_auto(key):
        settings.choose(key, epoch, "the steps in an epoch")

    by_steps = not cfg.SOLVER.EPOCHS and settings.is_free("SOLVER.MAX_ITER")
    too_long = max(_LONG_SCHEDULE, _MAX_EPOCHS * epoch) <= cfg.SOLVER.MAX_ITER
    if by_steps and too_long and not train.is_benchmark and not settings.is_continued:
        reason = f"{cfg.SOLVER.MAX_ITER:,} steps suit a larger dataset"
        settings.choose("SOLVER.EPOCHS", float(_MAX_EPOCHS), reason)
        settings.choose("SOLVER.ITER_RANGE", [_MIN_STEPS, 0], reason)

    fewest, most = settings["SOLVER.ITER_RANGE"]
    if 0 < most < epoch and settings.is_free("SOLVER.ITER_RANGE") and not settings.is_continued:
        settings.choose("SOLVER.ITER_RANGE", [fewest, epoch], "so that every image is seen")

    steps = Schedule(settings.config(), epoch).max_iter
    if settings.is_auto("SOLVER.CHECKPOINT_PERIOD"):
        period = min(max(steps // 10, 100), 5000)
        settings.choose("SOLVER.CHECKPOINT_PERIOD", period, f"the run has {steps:,} steps")
    if settings.is_auto("TEST.EVAL_PERIOD"):
        # Scoring an image can cost as much as training on it, and on cached maps ten times that.
        apart = 100 if cfg.INPUT.WARP_FEATURES else 4
        images = scored.images if scored else 0
        times = max(min(steps // max(apart * images // batch, 200), 5), 1)
        reason = f"{images:,} images are scored " + ("once" if times == 1 else f"{times} times")
        settings.choose("TEST.EVAL_PERIOD", math.ceil(steps / times), reason)
