"""Holding an exported file against PyTorch.

ONNX Runtime and PyTorch round a few resized pixels to neighbouring levels, and that is enough to
move a weak detection. So the two halves are judged apart: the file's resized pixels against the
predictor's, and then its detections against those that PyTorch finds in the file's own pixels.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from detectron2.structures import Instances
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from ..ops.masks import paste
from ..utils.errors import UserError
from .detector import Detector
from .onnx_graph import RESIZED

_LEVEL_TOLERANCE = 2  # one for each of the two passes of a resize
_SCORE_TOLERANCE = 0.0001
_BOX_TOLERANCE = 0.0005  # of the image's longer side
_MASK_TOLERANCE, _MASK_PIXELS = 0.02, 8  # a share of the mask's area, and pixels on top of that
# Scores this close may be ranked either way.
_TIE = 1e-6
# A detection at the very edge of a threshold or of an NMS decision may go either way.
_SHARE_THAT_MAY_DIFFER, _NUMBER_THAT_MAY_DIFFER = 0.02, 2
_NOISE_LEVELS = 3


class ExportDiffers(UserError):
    def __init__(self, case: str, difference: str) -> None:
        super().__init__(
            f"The export differs from PyTorch on {case}: {difference}. Nothing was written. "
            "Use the run through `d2kit predict`, or try another version of ONNX Runtime."
        )


class _Detections(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    masks: np.ndarray | None = None


def verify(model: bytes, detector: Detector, images: Iterable[tuple[str, np.ndarray]]) -> int:
    """Raise if ``model`` differs from ``detector``, and return how many detections agree.

    Args:
        images: names and RGB arrays; at least one.
    """
    session = _session(model)
    # These have nothing to find. Noise shows any fault in shrinking or enlarging.
    side = detector.preprocess.limits[0] or 128
    rng = np.random.default_rng(0)
    for shape in ((side * 3 // 2 + 1, side * 7 // 3, 3), (side * 2 // 3, side // 2 + 1, 3)):
        _run_both(session, detector, "an image of noise", rng.integers(0, 256, shape, np.uint8))
    _run_both(session, detector, "a blank image", np.zeros((side, side, 3), np.uint8))

    total_agreeing = total_differing = 0
    for name, image in _cases(images):
        expected, actual = _run_both(session, detector, name, _without_flat_areas(image, rng))
        agreeing, missing = _compare(expected, actual, max(image.shape[:2]))
        _, spurious = _compare(actual, expected, max(image.shape[:2]))
        differing = max(missing, spurious)
        _judge(name, agreeing, differing)
        total_agreeing += agreeing
        total_differing += differing
    _judge("the images together", total_agreeing, total_differing)
    return total_agreeing


def _session(model: bytes) -> onnxruntime.InferenceSession:
    """A session that returns the resized pixels after the file's own outputs."""
    graph = onnx.load_from_string(model)
    graph.graph.output.append(onnx.ValueInfoProto(name=RESIZED))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _cases(images: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
    for position, (name, image) in enumerate(images):
        yield name, image
        if position == 0:
            cropped = image[: max(2 * len(image) // 3, 1)]
            yield f"{name} at a second size", cropped.transpose(1, 0, 2)
            # Smaller objects bring the finer levels of a pyramid into play.
            yield f"{name} shrunk and tiled", np.tile(image[::4, ::4], (4, 4, 1))


def _without_flat_areas(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add faint noise. In a flat area many candidates tie, and either side may pick any."""
    noise = rng.integers(-_NOISE_LEVELS, _NOISE_LEVELS + 1, image.shape, np.int16)
    return np.ascontiguousarray((image + noise).clip(0, 255), np.uint8)


def _run_both(
    session: onnxruntime.InferenceSession, detector: Detector, name: str, image: np.ndarray
) -> tuple[_Detections, _Detections]:
    """Check the file's resizing, and return what PyTorch and the file find in its pixels."""
    try:
        *outputs, resized = session.run(None, {"image": image})
    except (Fail, InvalidArgument, RuntimeException) as error:
        raise ExportDiffers(name, f"it does not run ({str(error)[:200]})") from None
    (batch,) = detector.preprocess.whole([image])
    wanted = batch["images"].numpy()
    if resized.shape != wanted.shape:
        raise ExportDiffers(name, f"it resizes to {resized.shape[1:3]}, not {wanted.shape[1:3]}")
    if (levels := np.abs(resized - wanted).max()) > _LEVEL_TOLERANCE:
        raise ExportDiffers(name, f"its resized pixels are off by up to {levels:.0f} levels")
    (found,) = detector([batch | {"images": torch.from_numpy(resized).to(torch.uint8)}])
    return _as_arrays(found), _Detections(*outputs)


def _as_arrays(found: Instances) -> _Detections:
    boxes, masks = found.pred_boxes.tensor, None
    if found.has("mask_probs"):
        masks = paste(found.mask_probs, boxes, *found.image_size).numpy()
    return _Detections(boxes.numpy(), found.scores.numpy(), found.pred_classes.numpy(), masks)


def _compare(own: _Detections, other: _Detections, side: int) -> tuple[int, int]:
    """How many of ``own`` have a counterpart, and how many have none and are not in a tie."""
    agreeing = differing = 0
    for index, score in enumerate(own.scores):
        tied = np.count_nonzero(np.abs(own.scores - score) <= _TIE) > 1
        if _has_counterpart(own, index, other, side):
            agreeing += 1
        elif not tied:
            differing += 1
    return agreeing, differing


def _has_counterpart(own: _Detections, index: int, other: _Detections, side: int) -> bool:
    close = other.classes == own.classes[index]
    close &= np.abs(other.scores - own.scores[index]) <= _SCORE_TOLERANCE
    close &= np.abs(other.boxes - own.boxes[index]).max(1) <= _BOX_TOLERANCE * side
    if own.masks is None or other.masks is None:
        return bool(close.any())
    mask = own.masks[index]
    allowed = _MASK_TOLERANCE * np.count_nonzero(mask) + _MASK_PIXELS
    return any(np.count_nonzero(candidate != mask) <= allowed for candidate in other.masks[close])


def _judge(case: str, agreeing: int, differing: int) -> None:
    total = agreeing + differing
    if differing > max(_SHARE_THAT_MAY_DIFFER * total, _NUMBER_THAT_MAY_DIFFER):
        raise ExportDiffers(case, f"{differing} of {total} detections have no counterpart")
