"""Refuse, before any work, a setting that would fail later."""

import math
import re

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY

from ..utils.errors import UserError, nearest
from ..utils.sizes import SIZE_MULTIPLE
from .defaults import AUTO
from .loading import flatten
from .tasks import Task, task_of

TEST_SCALES = ("auto", "scene", "pixels")
_MOST_ENLARGED = 16
_CHOICES: dict[str, tuple] = {
    "DATALOADER.SAMPLER_TRAIN": ("TrainingSampler", "RepeatFactorTrainingSampler"),
    "INPUT.CROP.TYPE": ("relative", "relative_range", "absolute", "absolute_range"),
    "INPUT.FORMAT": ("RGB", "BGR"),
    "INPUT.MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "both", "none"),
    "MODEL.RESNETS.DEPTH": (18, 34, 50, 101, 152),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("value", "norm", "full_model"),
    "SOLVER.LR_SCHEDULER_NAME": ("WarmupMultiStepLR", "WarmupCosineLR", "WarmupLinearLR"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW", "Muon"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SPEED.COMPILE": ("auto", "always", "never"),
    "SPEED.RUNTIME": ("auto", "pytorch", "openvino"),
}
_POSITIVE = (
    "SOLVER.ACCUMULATION",
    "SOLVER.BASE_LR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.CHECKPOINTS_KEPT",
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.LAYER_DECAY",
    "SOLVER.MAX_ITER",
    "TEST.AUG.MAX_SIZE",
    "TEST.DETECTIONS_PER_IMAGE",
    "TEST.PRECISE_BN.NUM_ITER",
)
_BELOW_ONE = (
    "INPUT.SCALE",
    "INPUT.SHIFT",
    "SOLVER.EMA_DECAY",
    "SOLVER.MOMENTUM",
    "INPUT.STRETCH",
    "SOLVER.HOLD",
    "SOLVER.TUNE.FROM",
)


def validate(cfg: CfgNode) -> None:
    values = flatten(cfg)
    models = tuple(name for name, _ in META_ARCH_REGISTRY)
    backbones = tuple(name for name, _ in BACKBONE_REGISTRY)
    registered = {
        "MODEL.META_ARCHITECTURE": models,
        "MODEL.BACKBONE.NAME": backbones,
        "MODEL.DIAGNET.BOTTOM_UP": backbones,
    }
    for key, choices in (_CHOICES | registered).items():
        if values[key] not in choices:
            hint = nearest(str(values[key]), map(str, choices))
            raise UserError(f"{key} is {values[key]!r}; d2kit supports {list(choices)}.{hint}")
    for key in _POSITIVE:
        if not values[key] > 0:
            raise UserError(f"{key} must be above 0, not {values[key]}")
    for key in _BELOW_ONE:
        if not 0 <= values[key] < 1:
            raise UserError(f"{key} must be at least 0 and below 1, not {values[key]}")
    for key, length in (("INPUT.HSV", 3), ("SOLVER.ITER_RANGE", 2), ("MODEL.PIXEL_MEAN", 3)):
        if len(values[key]) != length:
            raise UserError(f"{key} must be {length} numbers, not {values[key]}")
    if cfg.INPUT.LETTERBOX < 0 or cfg.INPUT.LETTERBOX % SIZE_MULTIPLE:
        raise UserError(
            f"INPUT.LETTERBOX must be a multiple of {SIZE_MULTIPLE}, not {cfg.INPUT.LETTERBOX}"
        )
    if not 0 < cfg.INPUT.TEST_ZOOM <= 8:
        raise UserError(f"INPUT.TEST_ZOOM must be from 0 to 8, not {cfg.INPUT.TEST_ZOOM}")
    if not cfg.INPUT.LETTERBOX and cfg.INPUT.TEST_ZOOM != 1:
        raise UserError("INPUT.TEST_ZOOM needs INPUT.LETTERBOX; without it, set MIN_SIZE_TEST")
    if not cfg.INPUT.LETTERBOX and (cfg.INPUT.MOSAIC or cfg.INPUT.SCALE or cfg.INPUT.SHIFT):
        raise UserError("INPUT.MOSAIC, SCALE and SHIFT need INPUT.LETTERBOX")
    window = cfg.INPUT.WINDOW
    is_shares = len(window) == 2 and all(type(x) in (int, float) and 0 < x <= 2 for x in window)
    if window and not (cfg.INPUT.LETTERBOX and is_shares):
        raise UserError(f"INPUT.WINDOW must be two shares of an INPUT.LETTERBOX, not {window}")
    _validate_scale(cfg)
    _validate_pixels(cfg)
    _validate_augmentation(cfg)
    _validate_expectations(cfg.TEST.EXPECTED_RESULTS)
    for key in (
        "TEST.TILE_OVERLAP",
        "SOLVER.TUNE.BLOCKS",
        "DATALOADER.FEATURE_CACHE_GB",
        "DATALOADER.NUM_WORKERS",
        "DATALOADER.REPEAT_THRESHOLD",
        "VIS_PERIOD",
    ):
        if values[key] < 0:
            raise UserError(f"{key} must be at least 0, not {values[key]}")


def _validate_scale(cfg: CfgNode) -> None:
    if cfg.INPUT.SPAN < 1:
        raise UserError(f"INPUT.SPAN must be at least 1, not {cfg.INPUT.SPAN}")
    if not 0 <= cfg.INPUT.PIXEL_SCALE <= _MOST_ENLARGED:
        raise UserError(f"INPUT.PIXEL_SCALE must be from 0 to {_MOST_ENLARGED}")
    if cfg.INPUT.PIXEL_SCALE and cfg.INPUT.SPAN != 1:
        raise UserError("INPUT.SPAN and INPUT.PIXEL_SCALE both set the scale; give one")
    if cfg.TEST.TILE < 0 or cfg.TEST.TILE % SIZE_MULTIPLE:
        raise UserError(f"TEST.TILE must be a multiple of {SIZE_MULTIPLE}, not {cfg.TEST.TILE}")
    scale = str(cfg.TEST.SCALE)
    is_factor = re.fullmatch(r"\d*\.?\d+", scale) and 0 < float(scale) <= _MOST_ENLARGED
    if scale not in TEST_SCALES and not is_factor:
        raise UserError(
            f"TEST.SCALE must be one of {list(TEST_SCALES)}, or a factor of up to "
            f"{_MOST_ENLARGED}, not {scale!r}"
        )


def _validate_pixels(cfg: CfgNode) -> None:
    bands, ends = cfg.INPUT.BANDS, cfg.INPUT.PIXEL_RANGE
    if len(bands) > 3 or not all(type(band) is int and band >= 0 for band in bands):
        raise UserError(f"INPUT.BANDS must be up to three numbers, counted from 0, not {bands}")
    are_numbers = all(type(end) in (int, float) for end in ends)
    if ends and not (len(ends) == 2 and are_numbers and ends[0] < ends[1]):
        raise UserError(f"INPUT.PIXEL_RANGE must be a low and a high value, or empty, not {ends}")


def _validate_augmentation(cfg: CfgNode) -> None:
    crop, task = cfg.INPUT.CROP, task_of(cfg)
    most = 1 if crop.TYPE.startswith("relative") else math.inf
    is_ordered = crop.TYPE != "absolute_range" or list(crop.SIZE) == sorted(crop.SIZE)
    if crop.ENABLED and not (
        len(crop.SIZE) == 2 and is_ordered and all(0 < side <= most for side in crop.SIZE)
    ):
        raise UserError(f"INPUT.CROP.SIZE {crop.SIZE} does not suit INPUT.CROP.TYPE {crop.TYPE}")
    flip, mapper = cfg.INPUT.RANDOM_FLIP, cfg.DATALOADER.MAPPER
    if mapper == "RotatedMapper" and (crop.ENABLED or flip not in ("horizontal", "none")):
        raise UserError("Detectron2 neither crops rotated boxes nor flips them vertically")
    if mapper and flip == "both":
        raise UserError("Detectron2's mapper flips one way: INPUT.RANDOM_FLIP cannot be both")
    if not cfg.TEST.AUG.ENABLED:
        return
    if task != Task.OBJECTS or cfg.MODEL.KEYPOINT_ON:
        what = "keypoints" if task == Task.OBJECTS else task.value
        raise UserError(f"TEST.AUG takes upright boxes and masks, as in Detectron2, not {what}")
    if not cfg.TEST.AUG.MIN_SIZES or min(cfg.TEST.AUG.MIN_SIZES) <= 0:
        raise UserError(f"TEST.AUG.MIN_SIZES must be sizes above 0, not {cfg.TEST.AUG.MIN_SIZES}")


def _validate_expectations(rows: list) -> None:
    for row in rows:
        match row:
            case [str(), str(), int() | float(), int() | float()]:
                continue
        raise UserError(
            f"Each of TEST.EXPECTED_RESULTS must be [task, metric, value, tolerance], not {row}"
        )


def choose_device(name: str) -> str:
    if name == AUTO:
        return "cuda" if torch.cuda.is_available() else "cpu"
    if name not in ("cpu", "cuda"):
        raise UserError(
            f"The device must be auto, cpu or cuda, not {name!r}. "
            "Choose among GPUs with CUDA_VISIBLE_DEVICES."
        )
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("The device is cuda, but PyTorch finds no GPU. Use cpu.")
    return name
