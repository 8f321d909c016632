"""What training changes and a checkpoint holds: weights, their average, and the optimiser."""

from typing import Any

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor

from ..checkpoint.loading import load_weights
from ..checkpoint.weights import Weights
from ..modeling.building import build_model
from ..modeling.speed.folding import fold_for_training
from .job import Job
from .solver import MovingAverage, build_optimizer, clip_gradients


class TrainingState:
    def __init__(self, job: Job) -> None:
        self.plan, cfg = job.plan, job.cfg
        torch.manual_seed(cfg.SEED)
        self.model = build_model(cfg)
        if job.weights is not None:
            load_weights(self.model, job.weights, fine_tune=not job.resumed)
        if cfg.SPEED.FAST:
            fold_for_training(self.model)
        self.network = self.model.to(cfg.MODEL.DEVICE).train().network
        self.optimizer = build_optimizer(cfg, self.model)
        self._trained = {n: p for n, p in self.network.named_parameters() if p.requires_grad}
        decay = cfg.SOLVER.EMA_DECAY
        self.average = MovingAverage(self.network, decay) if decay else None
        self.steps_done = 0
        if job.resumed and job.weights is not None:
            self._restore(job.weights)

    def apply_gradients(self, lr_factor: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr_factor * group["base_lr"]
        clip_gradients(self.plan.cfg.SOLVER.CLIP_GRADIENTS, list(self._trained.values()))
        self.optimizer.step()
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
            "config": self.plan.cfg.dump(),
            "plan": self.plan.record(),
            "model": self.scored_weights(),
            "iteration": self.steps_done - 1,
        }
        if resumable:
            known = self.optimizer.state
            checkpoint["optimizer"] = {n: known[p] for n, p in self._trained.items() if p in known}
            if self.average is not None:
                checkpoint["live_model"] = dict(self.network.state_dict())
        return checkpoint

    def _restore(self, weights: Weights) -> None:
        """The average was made from ``weights.state``, and so is restored already."""
        self.network.load_state_dict(weights.extras.get("live_model", weights.state))
        for name, state in weights.extras["optimizer"].items():
            parameter = self._trained[name]
            # The fused step needs the parameter's own memory layout.
            self.optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(v) if v.dim() else v.to(parameter.device)
                for key, v in state.items()
            }
        self.steps_done = weights.extras["iteration"] + 1
