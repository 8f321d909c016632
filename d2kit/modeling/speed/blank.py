"""Building a model whose weights are about to be loaded, without drawing random ones first."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_DRAWS = ("erfinv_", "kaiming_uniform_", "normal_", "uniform_")
_SCALES_A_DRAW = ("add_", "clamp_", "mul_")


class BlankWeights(TorchFunctionMode):
    """In this context, a parameter that would start at random starts at zero."""

    def __torch_function__(
        self, function: Callable, _: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter):
            # Arithmetic on a parameter without storage would import PyTorch's compiler.
            if target.is_meta and name in _DRAWS + _SCALES_A_DRAW:
                return target
            if name in _DRAWS:
                with torch.no_grad():
                    return target.zero_()
        return function(*args, **kwargs)
