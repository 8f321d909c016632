"""torch.compile by region. Repeated blocks share their code, so it takes a fraction of the time."""

import time

import numpy as np
import torch
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from torch import nn

from ...utils.compat import configure_compiler
from ..interface import PaddedModel

# Compiling takes up to three minutes, which a saving of a fifth of each step repays in this time.
_WORTHWHILE_SECONDS = 900
_TIMED_STEPS = 60
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class CompileDecision:
    """Says at which step to compile, if at any: SPEED.COMPILE ``auto`` times the first ones."""

    def __init__(self, mode: str, may_gain: bool) -> None:
        self.mode, self.may_gain = mode, may_gain
        self._starts: list[float] = []

    def is_due(self, steps_done: int, steps_left: int) -> bool:
        if self.mode == "always":
            return steps_done == 0
        if self.mode == "never" or not self.may_gain or steps_done > _TIMED_STEPS:
            return False
        self._starts.append(time.perf_counter())
        if steps_done < _TIMED_STEPS:
            return False
        pace = np.quantile(np.diff(self._starts), 0.25)
        return bool(pace * steps_left > _WORTHWHILE_SECONDS)


def compile_regions(model: PaddedModel, dynamic: bool) -> None:
    """Compile the pretrained part's blocks, and the methods in any module's ``compile_methods``.

    Args:
        dynamic: whether image sizes vary. One compilation then serves them all.
    """
    configure_compiler()
    part = model.pretrained_part()
    regions = [(block, "forward", dynamic) for block in (blocks(part) if part else [])]
    for module in model.modules():
        if isinstance(module, MaskRCNNConvUpsampleHead):
            regions.append((module, "layers", False))
        regions += [(module, name, dynamic) for name in getattr(module, "compile_methods", ())]
    for module, name, sizes_vary in regions:
        setattr(module, name, torch.compile(getattr(module, name), dynamic=sizes_vary))


def blocks(network: nn.Module) -> list[nn.Module]:
    """The largest modules in ``network`` that have layers, and hold no sequence of blocks."""
    found = []
    for child in network.children():
        if isinstance(child, _CONTAINERS) or _holds_sequence(child):
            found += blocks(child)
        elif _has_layers(child):
            found.append(child)
    return found


def _holds_sequence(module: nn.Module) -> bool:
    containers = [m for m in module.modules() if isinstance(m, _CONTAINERS)]
    return any(_has_layers(item) for container in containers for item in container.children())


def _has_layers(module: nn.Module) -> bool:
    return any(isinstance(m, nn.Conv2d | nn.Linear) for m in module.modules() if m is not module)
