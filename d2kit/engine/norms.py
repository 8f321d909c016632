"""TEST.PRECISE_BN: the batch norms' statistics, measured anew for the weights that are scored."""

from collections.abc import Iterable
from typing import Any

import torch
from fvcore.nn.precise_bn import get_bn_modules, update_bn_stats
from torch import nn

from .solver import MovingAverage

_STATISTICS = ("running_mean", "running_var")


@torch.no_grad()
def measure_norms(
    model: nn.Module, average: MovingAverage | None, batches: Iterable[Any], count: int
) -> None:
    """With an ``average``, it gets the statistics of its own weights, and the model stays."""
    if average is not None:
        average.exchange()
    # The average and CUDA graphs hold these very tensors, and fvcore puts others in their place.
    held = [(n, name, getattr(n, name)) for n in get_bn_modules(model) for name in _STATISTICS]
    update_bn_stats(model, batches, count)
    for norm, name, tensor in held:
        setattr(norm, name, tensor.copy_(getattr(norm, name)))
    if average is not None:
        average.exchange()
