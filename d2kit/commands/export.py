"""`d2kit export`: write the ONNX file only if it finds what PyTorch finds."""

import argparse
import base64
import io
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

from ..checkpoint.run_folder import RunFolder
from ..data.folders import Folder
from ..data.images import read_image, to_rgb
from ..data.synthetic import scene
from ..data.views import fitted_size, resize
from ..inference.inputs import expand
from ..inference.onnx_graph import WholeModel, to_onnx
from ..inference.predictor import Predictor
from ..utils.errors import UserError
from ..utils.files import atomic_write

_IMAGES = 3
_SCORE_TOLERANCE, _BOX_TOLERANCE, _MASK_TOLERANCE = 0.002, 0.002, 0.02
# A detection at the very edge of an NMS decision may go either way.
_SHARE_THAT_MAY_DIFFER = 0.1

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    export(args.run_dir, args.output, args.images)


def export(run: Path, output: Path, image_inputs: Sequence[str] = ()) -> None:
    if output.suffix.lower() != ".onnx":
        raise UserError(f"{output}: the output's name must end in .onnx")
    predictor = Predictor(run, device="cpu", fp32=True, opts=["SPEED.FAST", True])
    detector = predictor.detector
    if not detector.model.fixed_shapes:
        raise UserError("Export takes DiagNet, and Faster and Mask R-CNN with the standard heads")
    if not detector.model.exports_any_size and not detector.cfg.INPUT.LETTERBOX:
        raise UserError(
            "DiagNet exports at one input size, so it must be trained with INPUT.LETTERBOX"
        )
    images = _images(predictor, run, image_inputs)
    metadata = {
        "classes": predictor.classes,
        "category_ids": predictor.category_ids,
        "best_threshold": predictor.best_threshold,
    }
    model = to_onnx(
        detector, images[0], {key: json.dumps(value) for key, value in metadata.items()}
    )
    compared = verify(model, predictor, images)
    with atomic_write(output) as file:
        file.write(model)
    logger.info(f"Wrote {output}, {len(model) / 2**20:.0f} MiB.")
    if compared:
        logger.info(f"It matches PyTorch on {compared} detections.")
    else:
        logger.warning("It runs, but the model found nothing distinct to compare. Try --images.")


def _images(predictor: Predictor, run: Path, inputs: Sequence[str]) -> list[np.ndarray]:
    """The given images; else the dataset's; else the report's; else generated ones."""
    if inputs:
        sources, empty = expand(inputs)
        if empty:
            raise UserError(f"{empty[0]}: no such image")
        return [read_image(source.path) for source in sources[:20]]
    if path := predictor.detector.cfg.DATASETS.PATH:
        try:
            split = Folder(path).read(["val"], with_images=False)["val"]
            return [read_image(file) for file in split.files[:_IMAGES]]
        except (UserError, KeyError):
            logger.info(f"{path} is no longer there to check with.")
    worst = RunFolder.around(run).analysis().get("worst", [])[:_IMAGES]
    stored = [to_rgb(Image.open(io.BytesIO(base64.b64decode(x["prediction"])))) for x in worst]
    return stored or [scene(np.random.default_rng(seed), 480, 640)[0] for seed in range(_IMAGES)]


@torch.no_grad()
def verify(model: bytes, predictor: Predictor, images: list[np.ndarray]) -> int:
    """Raise if the model differs on ``images``, on another size or on a blank image."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    first = images[0]
    cases = {f"image {i}": image for i, image in enumerate(images, 1)}
    cases["a second size"] = first[: max(2 * len(first) // 3, 1)].transpose(1, 0, 2)
    cases["a blank image"] = np.zeros_like(first)
    compared, whole = 0, WholeModel(predictor.detector)
    for name, image in cases.items():
        # The graph's resizing differs from the predictor's by a level here and there. So the
        # predictor judges images of the model's own size, and the untraced graph all others.
        limits = predictor.detector.preprocess.limits
        fitted = resize(image, fitted_size(image.shape[:2], *limits))
        found = predictor(Image.fromarray(fitted))["instances"]
        predicted = [found.pred_boxes.tensor, found.scores, found.pred_classes]
        predicted += [found.pred_masks] if found.has("pred_masks") else []
        for pixels, outputs in (
            (fitted, predicted),
            (image, whole(torch.from_numpy(image.copy()))),
        ):
            expected = [x.numpy() for x in outputs]
            actual = session.run(None, {"image": np.ascontiguousarray(pixels)})
            for a, b in ((expected, actual), (actual, expected)):
                matches = _matches(a, b, max(pixels.shape))
                if (~matches).sum() > _SHARE_THAT_MAY_DIFFER * len(matches):
                    raise UserError(
                        f"The export differs from PyTorch on {name}: {(~matches).sum()} of "
                        f"{len(matches)} detections have no counterpart. Nothing was written."
                    )
            compared += len(matches)
    return compared


def _matches(a: list, b: list, side: int) -> np.ndarray:
    """For each detection of ``a``, whether ``b`` has it too.

    Those near the lowest score kept, and exact ties, may fall either way and are left out.
    """
    untied = (a[1][:, None] == a[1]).sum(1) == 1
    lowest = a[1].min(initial=1) if len(b[1]) else 0
    matches = []
    for i in np.flatnonzero(untied & (a[1] > 1.05 * lowest)):
        close = (b[2] == a[2][i]) & (np.abs(b[1] - a[1][i]) <= _SCORE_TOLERANCE)
        close &= np.abs(b[0] - a[0][i]).max(1, initial=0) <= _BOX_TOLERANCE * side
        if len(a) > 3:
            differing = (b[3][close] != a[3][i]).sum((1, 2))
            close[close] = differing <= _MASK_TOLERANCE * a[3][i].sum() + 8
        matches.append(close.any())
    return np.array(matches, bool)
