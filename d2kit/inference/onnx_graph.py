"""The export for any size: resizing, the model, NMS and mask pasting in one graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.structures import Boxes, Instances
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional as F
from torch.onnx.operators import shape_as_tensor

from ..data.synthetic import scene
from ..data.views import View, to_output_size
from ..ops.masks import pasting_factors
from .detector import Detector
from .forms import DiffersError, Form, runner
from .tracing import trace

# The name, inside the graph, of the resized and padded pixels (1, H, W, 3) that the model sees.
RESIZED = "resized"
_OUTPUTS = ("boxes", "scores", "classes")
_MASK_FACTORS = ("masks/rows", "masks/columns")
_FOR_NO_MASKS = _HAS_MASKS, _NO_MASKS = ("masks/any", "masks/none")
_LEVEL_TOLERANCE = 2  # one for each of the two passes of a resize


class _Resize(torch.autograd.Function):
    """Antialiased bilinear resizing, which ONNX has and PyTorch's exporter does not map."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(pixels, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(g: Any, pixels: Any, shape: Any) -> Any:
        absent = g.op("prim::Constant")
        absent.setType(torch.OptionalType.ofTensor())
        options = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
        return g.op("Resize", pixels, absent, absent, shape, **options)


class AnySize(Form):
    def __init__(self, detector: Detector, threshold: float = 0) -> None:
        super().__init__(detector)
        self.preprocess, self.threshold = detector.preprocess, threshold

    def trace(self) -> onnx.ModelProto:
        has_masks = self.detector.cfg.MODEL.MASK_ON
        outputs = [RESIZED, *_OUTPUTS, *(_MASK_FACTORS + _FOR_NO_MASKS if has_masks else ())]
        axes = {name: {0: "objects"} for name in _OUTPUTS} | {"image": {0: "height", 1: "width"}}
        example = {"image": torch.from_numpy(scene(np.random.default_rng(0), 240, 320)[0])}
        graph = onnx.load_from_string(
            trace(self._detect, self.detector.model, example, outputs, axes)
        )
        # The others were outputs only to give them names.
        kept = [output for output in graph.graph.output if output.name in _OUTPUTS]
        del graph.graph.output[:]
        graph.graph.output.extend(kept)
        if has_masks:
            _add_pasting(graph.graph)
        return graph

    def opened(self, graph: onnx.ModelProto) -> Callable[[np.ndarray], Instances]:
        run = runner(graph)
        return lambda image: _as_instances(image, *run({"image": image}))

    def beside_pytorch(
        self, graph: onnx.ModelProto
    ) -> Callable[[np.ndarray], tuple[Instances, Instances]]:
        """The runtimes round a few resized pixels to neighbouring levels, and that is enough to
        move a weak detection. So the pixels are judged apart.
        """
        graph.graph.output.append(onnx.ValueInfoProto(name=RESIZED))
        run = runner(graph)
        graph.graph.output.pop()

        def both(image: np.ndarray) -> tuple[Instances, Instances]:
            *outputs, resized = run({"image": image})
            (batch,) = self.preprocess.whole([image])
            wanted = batch["images"].numpy()
            if resized.shape != wanted.shape:
                raise DiffersError(f"it resizes to {resized.shape[1:3]}, not {wanted.shape[1:3]}")
            if (levels := np.abs(resized - wanted).max()) > _LEVEL_TOLERANCE:
                raise DiffersError(f"its resized pixels are off by up to {levels:.0f} levels")
            batch["images"] = torch.from_numpy(resized).to(torch.uint8)
            return self.detector([batch], self.threshold)[0], _as_instances(image, *outputs)

        return both

    def _detect(self, image: Tensor) -> list[Tensor]:
        """The tensor form of ``Preprocessor`` and ``Predictor``."""
        original = shape_as_tensor(image)[:2]
        view = self.preprocess.view(original)
        batch = {
            "images": self._resize_and_pad(image, view),
            "image_sizes": view.size[None],
            "output_sizes": original[None],
        }
        found = to_output_size(self.detector.model.detect(batch), batch)
        keep = (found["scores"][0] >= self.threshold).nonzero()[:, 0]
        outputs = [batch["images"], *(found[name][0][keep] for name in _OUTPUTS)]
        if "masks" in found:
            # One mask more than are kept, since ONNX Runtime refuses products of no rows.
            slots = torch.cat([keep, torch.zeros(1, dtype=torch.int64)])
            height, width = image.shape[:2]
            xs, ys = torch.arange(width)[None] + 0.5, torch.arange(height)[None] + 0.5
            factors = pasting_factors(found["masks"][0][slots], found["boxes"][0][slots], xs, ys)
            outputs += [factor[:-1] for factor in factors]
            outputs += [shape_as_tensor(keep)[0] > 0, torch.zeros(0, height, width) > 0]
        return outputs

    def _resize_and_pad(self, image: Tensor, view: View) -> Tensor:
        # As Pillow does: first the width, then the height, rounding after each.
        pixels = image.permute(2, 0, 1)[None].float()
        for height in (view.image_size[:1], view.size[:1]):
            shape = torch.cat([torch.tensor([1, 3]), height, view.size[1:]])
            pixels = (_Resize.apply(pixels, shape) + 0.5).floor()
        extra = self.preprocess.canvas_size(view) - view.size
        pixels = F.pad(pixels, (0, extra[1], 0, extra[0]))
        if square := self.preprocess.square:
            pixels = pixels.reshape(1, 3, square, square)  # Tells the exporter the fixed shape.
        return pixels.permute(0, 2, 3, 1)


def _add_pasting(graph: onnx.GraphProto) -> None:
    """Multiply out one mask at a time. All at once, their floats would take gigabytes."""
    node, value = helper.make_node, helper.make_tensor_value_info
    half = helper.make_tensor("pasting/half", TensorProto.FLOAT, [], [0.5])
    one_mask = helper.make_graph(
        [
            node("MatMul", ["pasting/rows", "pasting/columns"], ["pasting/probabilities"]),
            node("GreaterOrEqual", ["pasting/probabilities", half.name], ["pasting/mask"]),
        ],
        "one_mask",
        [value(f"pasting/{name}", TensorProto.FLOAT, None) for name in ("rows", "columns")],
        [value("pasting/mask", TensorProto.BOOL, None)],
        [half],
    )

    def branch(only: onnx.NodeProto) -> onnx.GraphProto:
        (result,) = only.output
        return helper.make_graph([only], result, [], [value(result, TensorProto.BOOL, None)])

    each = branch(node("Scan", _MASK_FACTORS, ["masks/each"], body=one_mask, num_scan_inputs=2))
    none = branch(node("Identity", [_NO_MASKS], ["masks/empty"]))  # Scan refuses to run 0 times.
    graph.node.append(node("If", [_HAS_MASKS], ["masks"], then_branch=each, else_branch=none))
    graph.output.append(value("masks", TensorProto.BOOL, ["objects", "height", "width"]))


def _as_instances(image: np.ndarray, *outputs: np.ndarray) -> Instances:
    boxes, scores, classes, *masks = map(torch.from_numpy, outputs)
    found = Instances(image.shape[:2], pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
    if masks:
        found.pred_masks = masks[0]
    return found
