"""A run as an ONNX file, which is written only if it finds what PyTorch finds."""

import base64
import io
import json
import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from timm_d2 import TimmBackbone, traces_at_any_size

from ..checkpoint.run_folder import RunFolder
from ..data.folders import Folder
from ..data.images import open_image
from ..data.levels import Levels
from ..data.synthetic import scene
from ..utils.errors import UserError
from ..utils.files import atomic_write, check_replaceable
from .detector import Detector
from .inputs import expand
from .onnx_check import verify
from .onnx_graph import to_onnx
from .predictor import Predictor

_IMAGES, _EXAMPLE_SIDE = 3, 1024
# The last key of the metadata, as ONNX stores it at the end of every file written here.
_MARK = b"\n\x0ebest_threshold\x12"

NamedImage = tuple[str, np.ndarray]

logger = logging.getLogger(__name__)


def export(run: Path, output: Path, image_inputs: Sequence[str] = ()) -> None:
    """
    Args:
        image_inputs: images, folders or globs to check with, in place of the run's own.
    """
    if output.suffix.lower() != ".onnx":
        raise UserError(f"{output}: the output's name must end in .onnx")
    check_replaceable(output, _MARK, command="export")
    # The file makes one pass, so it is compared with a predictor that does too.
    opts = ["SPEED.FAST", True, "TEST.AUG.ENABLED", False, "TEST.GROW_LIMITS", False]
    predictor = Predictor(run, device="cpu", fp32=True, opts=opts)
    detector = predictor.detector
    _check_exportable(detector, run)
    if image_inputs:
        images = _given_images(image_inputs, detector.levels)
    else:
        images = iter(_own_images(RunFolder.around(run), detector))
    name, example = next(images)
    metadata = {
        "classes": json.dumps(predictor.classes),
        "category_ids": json.dumps(predictor.category_ids),
        "pixels": json.dumps(_pixel_rule(detector)),
        "tiling": json.dumps(_tiling(detector)),
        "best_threshold": json.dumps(predictor.best_threshold),
    }
    model = to_onnx(detector, example, metadata)
    agreeing = verify(model, detector, chain([(name, example)], images))
    with atomic_write(output) as file:
        file.write(model)
    logger.info(f"Wrote {output}, {len(model) / 2**20:.0f} MiB.")
    if agreeing:
        logger.info(f"It matches PyTorch on {agreeing} detections.")
    else:
        logger.warning("It runs, but the model found nothing distinct to compare. Try --images.")


def _pixel_rule(detector: Detector) -> dict[str, Any]:
    return {"bands": detector.levels.bands or None, "range": detector.levels.range}


def _tiling(detector: Detector) -> dict[str, Any]:
    """How to cut a large image so that the file, which sees its input whole, keeps the scale."""
    preprocess = detector.preprocess
    resizing, sides = preprocess.resizing, preprocess.trained_sides
    typical = resizing.factor(np.array([sides[0], sides[0]])) if sides else None
    short, long = preprocess.limits
    return {
        "tile": short or long,
        "overlap": preprocess.overlap,
        "max_detections": detector.cfg.TEST.DETECTIONS_PER_IMAGE,
        "pixel_scale": resizing.pixel_scale or typical,
        "longer_side": None if resizing.pixel_scale else round(resizing.limits[1]),
    }


def _check_exportable(detector: Detector, run: Path) -> None:
    if not detector.model.traceable:
        raise UserError(
            f"{run}: export takes the default model, DiagNet, and Faster and Mask R-CNN with the "
            "standard heads. Use this model through `d2kit predict`."
        )
    if detector.preprocess.square:
        return
    trunk = detector.model.pretrained_part()
    if isinstance(trunk, TimmBackbone) and not traces_at_any_size(trunk.name):
        setting = "INPUT.TEST_SQUARE True" if detector.cfg.INPUT.WINDOW else "INPUT.LETTERBOX"
        raise UserError(
            f"{run}: {trunk.name} exports at one input size, so it must be trained with {setting}"
        )
    if not detector.model.exports_any_size:
        raise UserError(
            f"{run}: DiagNet exports at one input size, so it must be trained with INPUT.LETTERBOX"
        )


def _example(path: str, levels: Levels) -> np.ndarray:
    """The file gives each mask the size of its input, so of a large image it gets a corner."""
    return np.ascontiguousarray(open_image(path, levels)[:_EXAMPLE_SIDE, :_EXAMPLE_SIDE])


def _given_images(inputs: Sequence[str], levels: Levels) -> Iterator[NamedImage]:
    sources, empty = expand(inputs)
    if empty:
        raise UserError(f"{empty[0]}: no such image. Correct it, or leave out --images.")
    for source in sources:
        if source.is_video:
            raise UserError(f"{source.path}: is a video. Give --images only images.")
    return ((source.path, _example(source.path, levels)) for source in sources)


def _own_images(run: RunFolder, detector: Detector) -> list[NamedImage]:
    """Those that the run was scored on; else its report's; else generated ones."""
    data = detector.cfg.DATASETS.PATH
    if data and (images := _validation_images(data, run.held_out(), detector.levels)):
        return images
    if worst := run.analysis().get("worst", [])[:_IMAGES]:
        files = [io.BytesIO(base64.b64decode(entry["prediction"])) for entry in worst]
        return [
            ("a picture of the report", np.array(Image.open(file).convert("RGB"))) for file in files
        ]
    rng = np.random.default_rng(0)
    return [("a generated image", scene(rng, 480, 640)[0]) for _ in range(_IMAGES)]


def _validation_images(data: str, held_out: list[str] | None, levels: Levels) -> list[NamedImage]:
    try:
        splits = Folder(data).read(["val"], held_out, with_images=False)
        files = splits["val"].files[:_IMAGES] if "val" in splits else []
        images = [(file, _example(file, levels)) for file in files]
    except UserError:
        images = []
    if not images:
        logger.info(f"The run's validation images are no longer in {data} to check with.")
    return images
