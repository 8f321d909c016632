"""The optimiser, gradient clipping and the moving average of the weights."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import get_default_optimizer_params
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from ..modeling.interface import PaddedModel
from .muon import Muon


def build_optimizers(cfg: CfgNode, model: PaddedModel) -> list[torch.optim.Optimizer]:
    """One, or with Muon two. Each group has a "base_lr" for the schedule to multiply."""
    solver = cfg.SOLVER
    hidden = set(model.hidden_weights()) if solver.OPTIMIZER == "Muon" else set()
    groups = _groups(cfg, model, lambda parameter: parameter not in hidden)
    common = {"lr": solver.BASE_LR, "weight_decay": solver.WEIGHT_DECAY}
    if solver.OPTIMIZER == "AdamW":
        return [torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), fused=True, **common)]
    if solver.OPTIMIZER == "Muon":
        rest = torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.99), fused=True, **common)
        own = _groups(cfg, model, hidden.__contains__)
        return [rest, Muon(own, momentum=solver.MOMENTUM, **common)] if own else [rest]
    optimizer = torch.optim.SGD(
        groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True, **common
    )
    # The fused step needs all buffers or none, and training in phases starts with only some.
    for parameter in (p for group in groups for p in group["params"]):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return [optimizer]


def _groups(
    cfg: CfgNode, model: PaddedModel, is_wanted: Callable[[nn.Parameter], bool]
) -> list[dict[str, Any]]:
    """Detectron2's parameter groups, each divided by its parameters' rates."""
    solver, part = cfg.SOLVER, model.pretrained_part()
    pretrained = dict.fromkeys(part.parameters() if part else [], solver.BACKBONE_LR_FACTOR)
    if solver.LAYER_DECAY != 1:
        for parameter, depth in model.pretrained_depths().items():
            pretrained[parameter] *= solver.LAYER_DECAY**depth
    factors, groups = model.rate_factors() | pretrained, []
    for group in get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    ):
        by_rate = defaultdict(list)
        for parameter in filter(is_wanted, group["params"]):
            rate = factors.get(parameter, 1) * group.get("lr", solver.BASE_LR)
            by_rate[rate, parameter in pretrained].append(parameter)
        for (rate, is_pretrained), members in by_rate.items():
            groups.append(group | {"params": members, "base_lr": rate, "pretrained": is_pretrained})
    return groups


def clip_gradients(settings: CfgNode, parameters: list[nn.Parameter]) -> None:
    """Detectron2's "value" and "norm" (of each parameter), and "full_model" (one norm of all)."""
    if not settings.ENABLED:
        return
    if settings.CLIP_TYPE == "value":
        nn.utils.clip_grad_value_(parameters, settings.CLIP_VALUE)
        return
    for part in [parameters] if settings.CLIP_TYPE == "full_model" else [[p] for p in parameters]:
        nn.utils.clip_grad_norm_(part, settings.CLIP_VALUE, settings.NORM_TYPE, foreach=True)


class MovingAverage(ModelEmaV3):
    """Averages what training moves: the trained parameters, and the norms' running statistics."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        state = network.state_dict()
        moving = {name for name, p in network.named_parameters() if p.requires_grad}
        for prefix, module in network.named_modules():
            if getattr(module, "track_running_stats", False):
                moving |= {f"{prefix}.running_mean", f"{prefix}.running_var"}
        names = [name for name in state if name in moving]
        live = nn.ParameterList(nn.Parameter(state[name], requires_grad=False) for name in names)
        super().__init__(live, decay, exclude_buffers=True)
        self.names, self.live = names, live

    def get_decay(self, step: int | None = None) -> float:
        """Early on it forgets faster, so that short runs gain from it too."""
        return self.decay if step is None else min(self.decay, (1 + step) / (10 + step))

    def advance(self, step: int) -> None:
        self.update(self.live, step)

    def exchange(self) -> None:
        """Put the averages into the network, and its weights here. A second call undoes it."""
        for live, average in zip(self.live, self.module, strict=True):
            held = live.data.clone()
            live.data.copy_(average.data)
            average.data.copy_(held)

    def averages(self) -> dict[str, Tensor]:
        return {name: value.data for name, value in zip(self.names, self.module, strict=True)}
