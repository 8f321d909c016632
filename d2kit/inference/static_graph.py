"""The static export: a graph of one size in plain operators, and the steps on either side of it.

Shapes: N images, A boxes, K classes, M the side of a mask.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.structures import Instances
from torch import Tensor

from ..data.views import fitted_size, resize, to_output_size
from ..ops.boxes import select_detections
from ..ops.plain import plain_operators
from .detector import Detector, as_instances
from .simplifying import simplified
from .tracing import trace

# The last in which reductions take their axes as attributes, which more runtimes read.
_OPSET = 17
INPUT, _PADDING = "images", -1


def candidates(detector: Detector, images: Tensor) -> dict[str, Tensor]:
    """What the graph computes from its input (N, 3, H, W)."""
    edges = images[:, :1, :, :1], images[:, :1, :1]
    sides = [(edge - _PADDING).clamp(0, 1).flatten(1).sum(1, keepdim=True) for edge in edges]
    batch = {"images": images.permute(0, 2, 3, 1), "image_sizes": torch.cat(sides, 1)}
    with plain_operators(), torch.no_grad():
        return detector.model.candidates(batch)


def to_static_onnx(detector: Detector, batch: int, size: Sequence[int]) -> onnx.ModelProto:
    example = 255 * torch.rand(batch, 3, *size, generator=torch.Generator().manual_seed(0))
    outputs = ["boxes", "scores", "masks"] if detector.cfg.MODEL.MASK_ON else ["boxes", "scores"]

    def in_order(images: Tensor) -> list[Tensor]:
        found = candidates(detector, images)
        return [found[name] for name in outputs]

    return simplified(trace(in_order, detector.model, {INPUT: example}, outputs, opset=_OPSET))


def steps_of(detector: Detector, batch: int, size: Sequence[int]) -> dict[str, Any]:
    """What a user of the file must do around it, in words and numbers."""
    (short, long), factor = detector.preprocess.resizing
    if factor or not short:
        short = long = max(size)
        factor = factor or 1
    return {
        "before": [
            "Resize the RGB image bilinearly, with antialiasing, by the largest factor that keeps "
            "within shorter_side, longer_side, max_scale and the input's height and width.",
            "Put it at the top left of the input, as floats from 0 to 255. The rest is padding.",
        ],
        "input_shape": [batch, 3, *size],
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


class StaticFile:
    """The steps around a static graph, for one RGB image at a time."""

    def __init__(
        self, steps: Mapping[str, Any], run: Callable[[dict[str, np.ndarray]], Sequence[Any]]
    ) -> None:
        """
        Args:
            run: gives the graph's outputs, in order.
        """
        self.steps, self.run = steps, run

    def inputs(self, images: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """With fewer images than the graph takes, the last repeats."""
        canvas = np.full(self.steps["input_shape"], self.steps["padding"], np.float32)
        for slot, image in enumerate(images):
            height, width = size = self._resized_size(image)
            canvas[slot:, :, :height, :width] = resize(image, size).transpose(2, 0, 1)
        return {INPUT: canvas}

    def __call__(self, image: np.ndarray, threshold: float = 0) -> Instances:
        boxes, scores, *masks = (torch.as_tensor(x[:1]) for x in self.run(self.inputs([image])))
        sizes = {
            "image_sizes": torch.tensor([self._resized_size(image)]),
            "output_sizes": torch.tensor([image.shape[:2]]),
        }
        if masks:  # NMS has run in the graph.
            best, classes = scores.max(2)
            best = torch.where((best > 0) & (best >= threshold), best, -1)
            found = {"boxes": boxes, "scores": best, "classes": classes, "masks": masks[0]}
        else:
            limits = [self.steps[name] for name in ("score_threshold", "nms_iou", "max_detections")]
            found = select_detections(boxes, scores, sizes["image_sizes"], *limits, lowest=threshold)
        return as_instances(to_output_size(found, sizes), sizes)[0]

    def _resized_size(self, image: np.ndarray) -> list[int]:
        size, steps = np.array(image.shape[:2]), self.steps
        fitting = min(steps["max_scale"], *(steps["input_shape"][2:] / size))
        return fitted_size(size, steps["shorter_side"], steps["longer_side"], fitting).tolist()
