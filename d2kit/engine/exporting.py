"""A run as an ONNX file, which is written only if it finds what PyTorch finds."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tqdm import tqdm

from ..checkpoint.run_folder import RunFolder
from ..data.images import open_image
from ..data.records import Split
from ..evaluation.coco import RecordsEvaluator
from ..inference.detector import Detector
from ..inference.forms import Form
from ..inference.onnx_check import verify
from ..inference.onnx_graph import AnySize
from ..inference.predictor import Predictor
from ..inference.quantizing import quantize
from ..inference.static_graph import Static
from ..utils.errors import UserError
from ..utils.files import atomic_write, check_replaceable
from .export_images import ExportImages

# The last key of the metadata, as ONNX stores it at the end of every file written here.
_MARK = b"\n\x0ebest_threshold\x12"
# The file makes one pass, so it is compared with a predictor that does too.
_AS_EXPORTED = {
    "SPEED.FAST": True,
    "SPEED.RUNTIME": "pytorch",
    "TEST.AUG.ENABLED": False,
    "TEST.GROW_LIMITS": False,
}
_NOTABLE_COST = 1.0  # in AP

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    static: bool = False
    int8: bool = False
    size: Sequence[int] | None = None  # of a static graph's input: height and width
    batch: int = 1  # of a static graph
    threshold: float = 0  # the lowest score that a graph of any size returns
    images: Sequence[str] = ()  # images, folders or globs to take in place of the run's own


def export(run: Path, output: Path, options: Options) -> None:
    if output.suffix.lower() != ".onnx":
        raise UserError(f"{output}: the output's name must end in .onnx")
    check_replaceable(output, _MARK, command="export")
    opts = [x for pair in _AS_EXPORTED.items() for x in pair]
    predictor = Predictor(run, options.threshold, device="cpu", fp32=True, opts=opts)
    detector = predictor.detector
    form = _form(detector, run, options)
    images = ExportImages(RunFolder.around(run), detector, options.images)
    examples = images.to_calibrate() if options.int8 else []

    graph = form.trace()
    agreeing = verify(form, graph, images.to_check())
    metadata = form.metadata() | _metadata(predictor)
    if options.int8:
        exact, graph = graph, _in_int8(form, examples)
        metadata = {"int8": _cost(form, exact, graph, images.to_score())} | metadata
    onnx.helper.set_model_props(graph, {key: json.dumps(x) for key, x in metadata.items()})
    with atomic_write(output) as file:
        file.write(graph.SerializeToString())
    logger.info(f"Wrote {output}, {graph.ByteSize() / 2**20:.0f} MiB.")
    if not agreeing:
        logger.warning("It runs, but the model found nothing distinct to compare. Try --images.")
    else:
        subject = "In float32 it" if options.int8 else "It"
        logger.info(f"{subject} matches PyTorch on {agreeing} detections.")


def _form(detector: Detector, run: Path, options: Options) -> Form:
    if not detector.model.traceable:
        raise UserError(
            f"{run}: export takes the default model, DiagNet, and Faster, Mask and Cascade R-CNN "
            "with the standard heads. Use this model through `d2kit predict`."
        )
    if options.static:
        return Static(detector, options.batch, options.size)
    if not detector.preprocess.square and not detector.model.traces_at_any_size():
        raise UserError(
            f"{run}: this model exports at one input size. Give --static, or train it with "
            "INPUT.LETTERBOX and INPUT.TEST_SQUARE True."
        )
    return AnySize(detector, options.threshold)


def _in_int8(form: Form, examples: list[np.ndarray]) -> onnx.ModelProto:
    """This changes the detector's model for good."""
    detector = form.detector
    logger.info(f"Measuring the ranges for int8 on {len(examples)} images.")
    quantize(detector.model, lambda: [detector(detector.preprocess.whole([x])) for x in examples])
    return form.trace()


def _cost(
    form: Form, exact: onnx.ModelProto, rounded: onnx.ModelProto, split: Split | None
) -> dict[str, Any] | None:
    if split is None:
        logger.warning(
            "What int8 costs in AP is unmeasured: the run's validation images cannot be read, or "
            "all of them need tiles."
        )
        return None
    before, after = _score(form, exact, split, "float32"), _score(form, rounded, split, "int8")
    for task in before:
        is_notable = before[task] - after[task] > _NOTABLE_COST
        logger.log(
            logging.WARNING if is_notable else logging.INFO,
            f"int8 costs {before[task] - after[task]:.1f} {task} AP: {after[task]:.1f} against "
            f"{before[task]:.1f} in float32, on {len(split):,} validation images.",
        )
    return {"images": len(split), "float32_ap": before, "int8_ap": after}


def _score(form: Form, graph: onnx.ModelProto, split: Split, title: str) -> dict[str, float]:
    detect, detector = form.opened(graph), form.detector
    evaluator = RecordsEvaluator(split, detector.cfg.MODEL.MASK_ON, None, None)
    evaluator.reset()
    files = tqdm(split.files, f"Scoring {title}", leave=False, disable=None)
    for image_id, file in zip(split.image_ids, files, strict=True):
        found = detect(open_image(file, detector.levels)[:, :])
        evaluator.process([{"image_id": image_id}], [{"instances": found}])
    metrics = evaluator.evaluate()
    return {task: round(metrics[task]["AP"], 2) for task in ("bbox", "segm") if task in metrics}


def _metadata(predictor: Predictor) -> dict[str, Any]:
    levels = predictor.detector.levels
    return {
        "classes": predictor.classes,
        "category_ids": predictor.category_ids,
        "pixels": {"bands": levels.bands or None, "range": levels.range},
        "tiling": _tiling(predictor.detector),
        "best_threshold": predictor.best_threshold,
    }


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
