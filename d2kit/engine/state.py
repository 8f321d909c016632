"""What training changes and a checkpoint holds: weights, their average, and the optimiser."""

from typing import Any

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor

from ..checkpoint.loading import load_weights
from ..checkpoint.stored_config import stored_config
from ..checkpoint.weights import Weights
from ..modeling.building import build_model
from ..modeling.speed.folding import fold_for_training
from ..modeling.speed.precision import trains_in_float16
from .frozen_trunk import check_frozen
from .job import Job
from .loss_scaling import LossScaling
from .solver import MovingAverage, build_optimizers, clip_gradients


class TrainingState:
    def __init__(self, job: Job) -> None:
        self.plan, cfg = job.plan, job.cfg
        self._config = stored_config(cfg)
        torch.manual_seed(cfg.SEED)
        self.model = build_model(cfg)
        if job.weights is not None:
            load_weights(self.model, job.weights, fine_tune=not job.resumed)
        if cfg.INPUT.WARP_FEATURES or cfg.SOLVER.TUNE.BLOCKS:
            check_frozen(self.model)
        if cfg.SOLVER.TUNE.BLOCKS:  # Until the second phase they do not run, and so do not move.
            for parameter, depth in self.model.pretrained_depths().items():
                parameter.requires_grad_(depth < cfg.SOLVER.TUNE.BLOCKS)
        if cfg.SPEED.FAST:
            fold_for_training(self.model)
        self.network = self.model.to(cfg.MODEL.DEVICE).train().network
        self.optimizers = build_optimizers(cfg, self.model)
        device = torch.device(cfg.MODEL.DEVICE)
        self.in_float16 = cfg.SOLVER.AMP.ENABLED and trains_in_float16(device)
        self.scaling = LossScaling(self.optimizers, device, self.in_float16)
        self._optimizer_of = {
            parameter: optimizer
            for optimizer in self.optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        }
        self._trained = {n: p for n, p in self.network.named_parameters() if p.requires_grad}
        decay = cfg.SOLVER.EMA_DECAY
        self.average = MovingAverage(self.network, decay) if decay else None
        self.steps_done = 0
        if job.resumed and job.weights is not None:
            self._restore(job.weights)

    def clear_gradients(self, set_to_none: bool) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none)

    def apply_gradients(self, lr_factor: float, pretrained_factor: float) -> None:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                factor = lr_factor * pretrained_factor if group["pretrained"] else lr_factor
                group["lr"] = factor * group["base_lr"]
        clipping = self.plan.cfg.SOLVER.CLIP_GRADIENTS
        self.scaling.step(lambda: clip_gradients(clipping, list(self._trained.values())))
        if self.average is not None:
            self.average.advance(self.steps_done)
        self.steps_done += 1

    def scored_weights(self) -> dict[str, Tensor]:
        """The main process's weights, or their moving average. All processes must call this."""
        state = dict(self.network.state_dict())
        if self.average is not None:
            state |= self.average.averages()
        if comm.get_world_size() > 1:
            for name, value in state.items():
                if ".running_" in name:
                    dist.broadcast(value, 0)
        return state

    def checkpoint(self, resumable: bool = True) -> dict[str, Any]:
        checkpoint = {
            "config": self._config,
            "plan": self.plan.record(),
            "model": self.scored_weights(),
            "iteration": self.steps_done - 1,
        }
        if resumable:
            checkpoint["optimizer"] = {
                name: known
                for name, parameter in self._trained.items()
                if (known := self._optimizer_of[parameter].state.get(parameter))
            }
            if self.in_float16:
                checkpoint["loss_scaling"] = self.scaling.state_dict()
            if self.average is not None:
                checkpoint["live_model"] = dict(self.network.state_dict())
        return checkpoint

    def _restore(self, weights: Weights) -> None:
        """The average was made from ``weights.state``, and so is restored already."""
        self.network.load_state_dict(weights.extras.get("live_model", weights.state))
        for name, state in weights.extras["optimizer"].items():
            parameter = self._trained[name]
            restored = {key: _beside(parameter, value) for key, value in state.items()}
            self._optimizer_of[parameter].state[parameter] = restored
        self.scaling.load_state_dict(weights.extras.get("loss_scaling", {}))
        self.steps_done = weights.extras["iteration"] + 1


def _beside(parameter: Tensor, value: Any) -> Any:
    """An optimiser's state on the parameter's device, and in its layout, as fused steps need."""
    if not isinstance(value, Tensor):
        return value
    return torch.empty_like(parameter).copy_(value) if value.dim() else value.to(parameter.device)
