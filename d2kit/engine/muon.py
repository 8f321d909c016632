"""Muon (Jordan et al., 2024), with Nesterov momentum and steps as large as AdamW's.

timm's and PyTorch's always orthogonalise in bfloat16, which a processor without it emulates over
ten times slower than it computes in float32.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor

from ..modeling.speed.precision import has_bf16

_ITERATIONS, _COEFFICIENTS = 5, [(3.4445, -4.7750, 2.0315)]
# The root mean square of a typical step of AdamW, over its rate.
_STEP_SIZE = 0.2


class Muon(torch.optim.Optimizer):
    """Takes each weight as a matrix, with a row for each output."""

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, momentum: float, weight_decay: float
    ) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[len(weight), weight[0].numel()].append(weight)
            for weights in by_shape.values():
                self._step_together(weights, group)

    def _step_together(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Matrices of one shape share their products, which spares a GPU many small ones."""
        directions = torch.stack([self._direction(w, group["momentum"]) for w in weights])
        dtype = torch.bfloat16 if has_bf16(directions.device) else torch.float32
        updates = zeropower_via_newtonschulz(directions, _ITERATIONS, _COEFFICIENTS, dtype=dtype)
        rate = group["lr"] * _STEP_SIZE * math.sqrt(max(updates.shape[1:]))
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=rate)

    def _direction(self, weight: Any, momentum: float) -> Tensor:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        average = state["momentum_buffer"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(average, momentum).flatten(1)
