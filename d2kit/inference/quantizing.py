"""A model's large layers on 8-bit integers, with ranges that are measured on example images.

A layer's input and weights are rounded symmetrically, the weights with a step for each output.
They are traced as QuantizeLinear and DequantizeLinear, which is the form that TensorRT needs.

Shapes: R rows or pixels of an input, C its channels.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..modeling.interface import PaddedModel

_TOP = 127
# Layers with fewer weights cost little time, and include the predictors, which need precision.
_FEWEST_WEIGHTS = 2**14


class _Dequantize(torch.autograd.Function):
    """Keeps weights as integers in the exported file."""

    @staticmethod
    def forward(ctx: Any, integers: Tensor, steps: Tensor, zeros: Tensor) -> Tensor:
        return integers * steps.view(-1, *[1] * (integers.dim() - 1))

    @staticmethod
    def symbolic(g: Any, integers: Any, steps: Any, zeros: Any) -> Any:
        node = g.op("DequantizeLinear", integers, steps, zeros, axis_i=0)
        return node.setType(integers.type().with_dtype(torch.float32))


class _Rounding:
    """Called before a layer, it rounds the layer's input and gives it its rounded weights."""

    def __init__(self, layer: Any, lowest: Tensor, highest: Tensor) -> None:
        """
        Args:
            lowest, highest: (examples, C) the ends of each input channel.
        """
        weight = layer.weight.data
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.data
        self.factor: Tensor | None = None
        if isinstance(layer, nn.Linear):
            # A transformer has a few channels that are far larger than the rest. Each is centred,
            # and part of its range moves to the weights (Xiao et al., SmoothQuant, ICML 2023).
            lowest, highest = lowest.amin(0), highest.amax(0)
            middle, reach = (lowest + highest) / 2, (highest - lowest) / 2
            reach = reach.clamp(min=0.01 * float(reach.mean()) + 1e-8)
            scale = (reach / weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()
            self.factor, self.offset = 1 / scale, -middle / scale
            weight, bias, top = weight * scale, bias + weight @ middle, (reach / scale).max()
        else:
            top = torch.maximum(-lowest, highest).amax(1).mean()
        self.step, self.exact = max(float(top), 1e-8) / _TOP, weight
        self.steps = weight.flatten(1).abs().amax(1).clamp(min=1e-12) / _TOP
        integers = (weight.flatten(1) / self.steps[:, None]).round()
        self.integers = integers.to(torch.int8).view(weight.shape)
        self.zeros = torch.zeros(len(weight), dtype=torch.int8)
        self.bias, self._errors, self._rows = bias, torch.zeros_like(bias), 0

    def __call__(self, layer: Any, inputs: tuple[Tensor]) -> Tensor:
        layer.weight = self._weight()
        return self._rounded(self._balanced(inputs[0]))

    def note_error(self, rows: Tensor) -> None:
        """Add up what rounding takes from the outputs, for an input (R, C)."""
        rows = self._balanced(rows)
        exact, rounded = rows.sum(0), self._rounded(rows).sum(0)
        self._errors += _product(self.exact, exact) - _product(self._weight(), rounded)
        self._rows += len(rows)

    def install(self, layer: Any) -> None:
        """The bias gives back the mean error."""
        layer.bias = nn.Parameter(self.bias + self._errors / self._rows, requires_grad=False)
        del layer.weight
        layer.weight = self._weight()
        layer.register_forward_pre_hook(self)

    def _balanced(self, x: Tensor) -> Tensor:
        return x if self.factor is None else x * self.factor + self.offset

    def _rounded(self, x: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(x, self.step, 0, -_TOP - 1, _TOP)

    def _weight(self) -> Tensor:
        return _Dequantize.apply(self.integers, self.steps, self.zeros)


def _product(weight: Tensor, values: Tensor) -> Tensor:
    """A layer's outputs, without its bias, where every position has the same ``values`` (C,)."""
    return weight.reshape(len(weight), len(values), -1).sum(2) @ values


@torch.no_grad()
def quantize(model: PaddedModel, run_examples: Callable[[], object]) -> None:
    """Change ``model`` for good. ``run_examples`` has it detect in each example in turn."""
    predictors = {own.layer for own in model.class_layers()}
    layers = [
        layer
        for layer in model.modules()
        if (isinstance(layer, nn.Linear) or isinstance(layer, nn.Conv2d) and layer.groups == 1)
        and layer.weight.numel() >= _FEWEST_WEIGHTS
        and layer not in predictors
    ]
    ends: dict[nn.Module, list[Tensor]] = {}

    def note_ends(layer: nn.Module, rows: Tensor) -> None:
        # A layer on one row, as a gate is, costs no time, and OpenVINO can get it wrong in 8 bits.
        if len(rows) > 1:
            ends.setdefault(layer, []).append(torch.stack([rows.amin(0), rows.amax(0)]))

    _watch(layers, run_examples, note_ends)
    roundings = {layer: _Rounding(layer, *torch.stack(seen, 1)) for layer, seen in ends.items()}
    _watch(roundings, run_examples, lambda layer, rows: roundings[layer].note_error(rows))
    for layer, rounding in roundings.items():
        rounding.install(layer)


def _watch(
    layers: Iterable[nn.Module],
    run: Callable[[], object],
    note: Callable[[nn.Module, Tensor], None],
) -> None:
    """Call ``note`` with each layer that runs, and its input (R, C)."""

    def hook(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        x = inputs[0] if isinstance(layer, nn.Linear) else inputs[0].movedim(1, -1)
        note(layer, x.flatten(0, -2))

    handles = [layer.register_forward_pre_hook(hook) for layer in layers]
    run()
    for handle in handles:
        handle.remove()
