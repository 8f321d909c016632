"""Holding an exported graph against PyTorch."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import onnx
from detectron2.structures import Instances

from ..ops.masks import paste
from ..utils.errors import UserError
from .forms import DiffersError, Form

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


def verify(form: Form, graph: onnx.ModelProto, images: Iterable[tuple[str, np.ndarray]]) -> int:
    """Raise if ``graph`` differs from PyTorch, and return how many detections agree.

    Args:
        images: names and RGB arrays; at least one.
    """
    both = form.beside_pytorch(graph)

    def run_both(name: str, image: np.ndarray) -> list[_Detections]:
        try:
            return [_as_arrays(found) for found in both(image)]
        except DiffersError as error:
            raise ExportDiffers(name, str(error)) from None

    # These have nothing to find. Noise shows any fault in shrinking or enlarging.
    side = form.detector.preprocess.limits[0] or 128
    rng = np.random.default_rng(0)
    for shape in ((side * 3 // 2 + 1, side * 7 // 3, 3), (side * 2 // 3, side // 2 + 1, 3)):
        run_both("an image of noise", rng.integers(0, 256, shape, np.uint8))
    run_both("a blank image", np.zeros((side, side, 3), np.uint8))

    total_agreeing = total_differing = 0
    for name, image in _cases(images):
        expected, actual = run_both(name, _without_flat_areas(image, rng))
        agreeing, missing = _compare(expected, actual, max(image.shape[:2]))
        _, spurious = _compare(actual, expected, max(image.shape[:2]))
        differing = max(missing, spurious)
        _judge(name, agreeing, differing)
        total_agreeing += agreeing
        total_differing += differing
    _judge("the images together", total_agreeing, total_differing)
    return total_agreeing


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


def _as_arrays(found: Instances) -> _Detections:
    boxes, masks = found.pred_boxes.tensor, None
    if found.has("mask_probs"):
        masks = paste(found.mask_probs, boxes, *found.image_size).numpy()
    elif found.has("pred_masks"):
        masks = found.pred_masks.numpy()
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
