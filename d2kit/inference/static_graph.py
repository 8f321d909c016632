"""The static export: a graph of one size in plain operators, and the steps on either side of it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.structures import Instances
from torch import Tensor

from ..data.views import fitted_size, resize, to_output_size
from ..ops.boxes import select_detections
from ..ops.plain import plain_operators
from ..utils.errors import UserError
from ..utils.sizes import SIZE_MULTIPLE, padded_size
from .detector import Detector, as_instances
from .forms import Form, runner
from .simplifying import simplified
from .tracing import trace

# The last in which reductions take their axes as attributes, which more runtimes read.
_OPSET = 17
INPUT, _PADDING = "images", -1
_OUTPUTS = ("boxes", "scores", "masks")
# OpenCV 4 holds indices as floats, which are exact up to this.
_MOST_PIXELS = 2**24

logger = logging.getLogger(__name__)


class Static(Form):
    def __init__(
        self, detector: Detector, batch: int = 1, size: Sequence[int] | None = None
    ) -> None:
        """
        Args:
            size: height and width. By default, the largest of a landscape image that is seen whole.
        """
        super().__init__(detector)
        self.shape = (batch, 3, *_checked_size(detector, batch, size))
        self.steps = _steps(detector, self.shape)

    def trace(self) -> onnx.ModelProto:
        example = 255 * torch.rand(self.shape, generator=torch.Generator().manual_seed(0))
        outputs = _OUTPUTS if self.detector.cfg.MODEL.MASK_ON else _OUTPUTS[:2]
        model = self.detector.model
        return simplified(trace(self._compute, model, {INPUT: example}, outputs, opset=_OPSET))

    def metadata(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def opened(self, graph: onnx.ModelProto) -> Callable[[np.ndarray], Instances]:
        return partial(detect, self.steps, runner(graph))

    def beside_pytorch(
        self, graph: onnx.ModelProto
    ) -> Callable[[np.ndarray], tuple[Instances, Instances]]:
        def in_pytorch(inputs: dict[str, np.ndarray]) -> list[Tensor]:
            return self._compute(torch.from_numpy(inputs[INPUT]))

        in_graph = self.opened(graph)
        return lambda image: (detect(self.steps, in_pytorch, image), in_graph(image))

    def _compute(self, images: Tensor) -> list[Tensor]:
        edges = images[:, :1, :, :1], images[:, :1, :1]
        sides = [(edge - _PADDING).clamp(0, 1).flatten(1).sum(1, keepdim=True) for edge in edges]
        batch = {"images": images.permute(0, 2, 3, 1), "image_sizes": torch.cat(sides, 1)}
        with plain_operators(), torch.no_grad():
            found = self.detector.model.candidates(batch)
        return [found[name] for name in _OUTPUTS if name in found]


def _checked_size(detector: Detector, batch: int, size: Sequence[int] | None) -> list[int]:
    preprocess = detector.preprocess
    if size is None and not preprocess.limits[0]:
        raise UserError("This run sees images at their own size, so --static needs --size")
    size = [padded_size(limit) for limit in preprocess.limits] if size is None else list(size)
    if any(side <= 0 or side % SIZE_MULTIPLE for side in size):
        raise UserError(f"--size takes positive multiples of {SIZE_MULTIPLE}, not {size}")
    if batch < 1:
        raise UserError(f"--batch must be at least 1, not {batch}")
    if batch * size[0] * size[1] > _MOST_PIXELS:
        raise UserError(f"--batch and --size may come to at most {_MOST_PIXELS:,} pixels")
    if (side := preprocess.square) and size != [side, side]:
        logger.warning(f"The run was scored on squares of {side} px; others may cost accuracy.")
    return size


def _steps(detector: Detector, shape: Sequence[int]) -> dict[str, Any]:
    """What a user of the file must do around it, in words and numbers."""
    (short, long), factor = detector.preprocess.resizing
    if factor or not short:
        short = long = max(shape[2:])
        factor = factor or 1
    return {
        "before": [
            "Resize the RGB image bilinearly, with antialiasing, by the largest factor that keeps "
            "within shorter_side, longer_side, max_scale and the input's height and width.",
            "Put it at the top left of the input, as floats from 0 to 255. The rest is padding.",
        ],
        "input_shape": list(shape),
        "shorter_side": short,
        "longer_side": long,
        "max_scale": factor or long,
        "padding": _PADDING,
        "after": [
            "Keep each pair of box and class whose score is over a threshold, such as "
            "best_threshold. The run was scored at score_threshold.",
            "Clip the boxes to the resized image, and apply NMS at nms_iou within each class.",
            "Keep the best max_detections, and undo the resizing of their boxes.",
            "Resize each mask to its box bilinearly. The object is where it is 0.5 or more.",
        ],
        "score_threshold": detector.model.score_threshold(),
        "nms_iou": detector.model.nms_threshold(),
        "max_detections": detector.cfg.TEST.DETECTIONS_PER_IMAGE,
    }


def detect(
    steps: Mapping[str, Any],
    run: Callable[[dict[str, np.ndarray]], Sequence[Any]],
    image: np.ndarray,
    threshold: float = 0,
) -> Instances:
    """Follow a file's ``steps`` for one RGB image. ``run`` gives the graph's outputs in order."""
    boxes, scores, *masks = (torch.as_tensor(x[:1]) for x in run(_inputs(steps, image)))
    resized = torch.tensor([_resized_size(steps, image)])
    if masks:  # NMS has run in the graph.
        best, classes = scores.max(2)
        best = torch.where(best > 0, best, -1)
        found = {"boxes": boxes, "scores": best, "classes": classes, "masks": masks[0]}
    else:
        limits = steps["score_threshold"], steps["nms_iou"], steps["max_detections"]
        found = select_detections(boxes, scores, resized, *limits, threshold)
    sizes = {"image_sizes": resized, "output_sizes": torch.tensor([image.shape[:2]])}
    (instances,) = as_instances(to_output_size(found, sizes), sizes)
    return instances[instances.scores >= threshold]


def _inputs(steps: Mapping[str, Any], image: np.ndarray) -> dict[str, np.ndarray]:
    """With the image in every slot of the batch."""
    canvas = np.full(steps["input_shape"], steps["padding"], np.float32)
    height, width = size = _resized_size(steps, image)
    canvas[:, :, :height, :width] = resize(image, size).transpose(2, 0, 1)
    return {INPUT: canvas}


def _resized_size(steps: Mapping[str, Any], image: np.ndarray) -> list[int]:
    size = np.array(image.shape[:2])
    fitting = min(steps["max_scale"], *(steps["input_shape"][2:] / size))
    return fitted_size(size, steps["shorter_side"], steps["longer_side"], fitting).tolist()
