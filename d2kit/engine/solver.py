"""The optimiser, gradient clipping and the moving average of the weights."""

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import get_default_optimizer_params
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from ..modeling.interface import PaddedModel


def build_optimizer(cfg: CfgNode, model: PaddedModel) -> torch.optim.Optimizer:
    """Detectron2's parameter groups, each with a "base_lr" for the schedule to multiply."""
    solver, part = cfg.SOLVER, model.pretrained_part()
    pretrained = set(part.parameters()) if part is not None else set()
    groups = []
    for group in get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    ):
        for inside, factor in ((True, solver.BACKBONE_LR_FACTOR), (False, 1)):
            if params := [p for p in group["params"] if (p in pretrained) == inside]:
                base_lr = factor * group.get("lr", solver.BASE_LR)
                groups.append({**group, "params": params, "base_lr": base_lr})
    common = {"lr": solver.BASE_LR, "weight_decay": solver.WEIGHT_DECAY, "fused": True}
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), **common)
    optimizer = torch.optim.SGD(
        groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, **common
    )
    # The fused step needs all buffers or none, and alternating training starts with only some.
    for parameter in (p for group in groups for p in group["params"]):
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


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

    def averages(self) -> dict[str, Tensor]:
        return {name: value.data for name, value in zip(self.names, self.module, strict=True)}
