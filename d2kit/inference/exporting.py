"""A run as an ONNX file, which is written only if it finds what PyTorch finds."""

import base64
import io
import json
import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from timm_d2 import TimmBackbone, traces_at_any_size

from ..checkpoint.run_folder import RunFolder
from ..data.folders import Folder
from ..data.images import read_image
from ..data.synthetic import scene
from ..utils.errors import UserError
from ..utils.files import atomic_write, check_replaceable
from .detector import Detector
from .inputs import expand
from .onnx_check import verify
from .onnx_graph import to_onnx
from .predictor import Predictor

_IMAGES = 3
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
    predictor = Predictor(run, device="cpu", fp32=True, opts=["SPEED.FAST", True])
    detector = predictor.detector
    _check_exportable(detector, run)
    if image_inputs:
        images = _given_images(image_inputs)
    else:
        images = iter(_own_images(RunFolder.around(run), detector.cfg.DATASETS.PATH))
    name, example = next(images)
    metadata = {
        "classes": json.dumps(predictor.classes),
        "category_ids": json.dumps(predictor.category_ids),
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


def _check_exportable(detector: Detector, run: Path) -> None:
    if not detector.model.fixed_shapes:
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


def _given_images(inputs: Sequence[str]) -> Iterator[NamedImage]:
    sources, empty = expand(inputs)
    if empty:
        raise UserError(f"{empty[0]}: no such image. Correct it, or leave out --images.")
    for source in sources:
        if source.is_video:
            raise UserError(f"{source.path}: is a video. Give --images only images.")
    return ((source.path, read_image(source.path)) for source in sources)


def _own_images(run: RunFolder, data: str) -> list[NamedImage]:
    """Those that the run was scored on; else its report's; else generated ones."""
    if data and (images := _validation_images(data, run.held_out())):
        return images
    if worst := run.analysis().get("worst", [])[:_IMAGES]:
        files = [io.BytesIO(base64.b64decode(entry["prediction"])) for entry in worst]
        return [
            ("a picture of the report", np.array(Image.open(file).convert("RGB"))) for file in files
        ]
    rng = np.random.default_rng(0)
    return [("a generated image", scene(rng, 480, 640)[0]) for _ in range(_IMAGES)]


def _validation_images(data: str, held_out: list[str] | None) -> list[NamedImage]:
    try:
        splits = Folder(data).read(["val"], held_out, with_images=False)
        files = splits["val"].files[:_IMAGES] if "val" in splits else []
        images = [(file, read_image(file)) for file in files]
    except UserError:
        images = []
    if not images:
        logger.info(f"The run's validation images are no longer in {data} to check with.")
    return images
