"""A function of a model's tensors as an ONNX graph."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

OPSET = 18


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Sequence[Tensor]], owner: nn.Module) -> None:
        super().__init__()
        self.function, self.owner = function, owner

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def trace(
    function: Callable[..., Sequence[Tensor]],
    owner: nn.Module,
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
    opset: int = OPSET,
) -> bytes:
    """
    Args:
        owner: holds the weights that ``function`` uses.
        examples: its arguments, by their names in the graph.
        free_axes: for each input and output, the names of the axes whose length may change.
    """
    # The tracing exporter is the one that maps torchvision's NMS and ROIAlign with free sizes.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Function(function, owner).eval(),
            tuple(examples.values()),
            buffer := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_axes=free_axes,
            opset_version=opset,
            dynamo=False,
        )
    return buffer.getvalue()
