"""The traced computation: resizing, the model, NMS and mask pasting."""

import io
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.onnx.operators import shape_as_tensor

from ..data.views import View, to_output_size
from ..ops.masks import paste
from .detector import Detector

OPSET = 18
# The name, inside the graph, of the resized and padded pixels (1, H, W, 3) that the model sees.
RESIZED = "resized"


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


class WholeModel(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.model, self.preprocess = detector.model, detector.preprocess

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The tensor form of ``Preprocessor`` and ``Predictor``, for (H, W, 3) uint8 RGB.

        Returns:
            The model's input, then boxes, scores, classes and, from a mask model, masks.
        """
        original = shape_as_tensor(image)[:2]
        view = self.preprocess.view(original)
        batch = {
            "images": self._resize_and_pad(image, view),
            "image_sizes": view.size[None],
            "output_sizes": original[None],
        }
        found = to_output_size(self.model.detect(batch), batch)
        keep = (found["scores"][0] >= 0).nonzero()[:, 0]
        outputs = [batch["images"]]
        outputs += [found[name][0][keep] for name in ("boxes", "scores", "classes")]
        if "masks" in found:
            # One mask more than are kept, since ONNX Runtime refuses products of no rows.
            rows = torch.cat([keep, torch.zeros(1, dtype=torch.int64)])
            masks = paste(
                found["masks"][0][rows], found["boxes"][0][rows], original[0], original[1]
            )
            outputs.append(masks[:-1])
        return tuple(outputs)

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


def to_onnx(detector: Detector, example: np.ndarray, metadata: dict[str, str]) -> bytes:
    outputs = ["boxes", "scores", "classes"]
    if detector.cfg.MODEL.MASK_ON:
        outputs.append("masks")
    axes = {name: {0: "objects"} for name in outputs} | {"image": {0: "height", 1: "width"}}
    if "masks" in axes:
        axes["masks"] |= {1: "height", 2: "width"}
    # The tracing exporter is the one that maps torchvision's NMS and ROIAlign with free sizes.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            WholeModel(detector).eval(),
            (torch.from_numpy(example),),
            buffer := io.BytesIO(),  # type: ignore[arg-type]
            input_names=["image"],
            output_names=[RESIZED, *outputs],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    del model.graph.output[0]  # It was an output only to give it a name.
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()
