"""The training step, and the state that a checkpoint holds."""

import logging
import math
import time
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn import functional as F

from ..checkpoint.loading import load_weights
from ..checkpoint.weights import Weights
from ..data.loader import Batch, TrainBatches, prefetch
from ..modeling.building import PaddedModel, build_model
from ..modeling.speed.compiling import compile_regions
from ..modeling.speed.folding import fold_for_training
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast
from ..ops.dispatch import has_kernels
from ..utils.errors import UserError
from .job import Job
from .optimizer import MovingAverage, build_optimizer, clip_gradients
from .schedule import Schedule

# Compiling takes up to three minutes, which a saving of a fifth of each step repays in this time.
_COMPILE_IF_SECONDS_LEFT = 900
_COMPILE_DECIDED_AT = 60

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Every step is a function of the weights, the optimiser, the seed and the step's number."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        assert job.train is not None and job.plan is not None
        self.job, self.cfg = job, job.cfg
        self.device = torch.device(self.cfg.MODEL.DEVICE)
        self.schedule = Schedule(self.cfg, job.plan.steps_per_epoch, len(job.watched or ()))
        self.max_iter = self.schedule.max_iter
        self.batches = TrainBatches(self.cfg, job.train, job.plan, self.schedule.mosaic_until)

        torch.manual_seed(self.cfg.SEED)
        self.model = build_model(self.cfg)
        if job.weights is not None:
            load_weights(self.model, job.weights, fine_tune=not job.resumed)
        if self.cfg.SPEED.FAST:
            fold_for_training(self.model)
        self.model.to(self.device)
        self.optimizer = build_optimizer(self.cfg, self.model)
        self._trained = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        decay = self.cfg.SOLVER.EMA_DECAY
        self.ema = MovingAverage(self.model, decay) if decay else None
        if job.resumed and job.weights is not None:
            self._restore(job.weights)
        job.weights = None

        padded = PaddedModel(self.model, self.cfg.INPUT.FORMAT).train()
        lacks_masks = (job.train.trainable & ~job.train.masks.present).any()
        if self.cfg.MODEL.MASK_ON and lacks_masks and not padded.fixed_shapes:
            raise UserError(
                "Some objects have no mask, and Detectron2's own ROI heads cannot skip them. "
                "Use the standard heads with SPEED.FAST True, or set MODEL.MASK_ON False."
            )
        self._wrapped: Any = padded
        if comm.get_world_size() > 1:
            self._wrapped = nn.parallel.DistributedDataParallel(
                padded,
                broadcast_buffers=False,
                find_unused_parameters=self.cfg.MODEL.DIAGNET.DIAGONAL.ALTERNATE,
            )
        self._static = padded.fixed_shapes and has_kernels(self.device)
        graphs = self._static and self.cfg.SPEED.CUDA_GRAPHS and comm.get_world_size() == 1
        self._backward = Graphed(self._losses_and_gradients, self.device, graphs)
        self._phase = ""
        self._pending: list[tuple[int, float, dict[str, Tensor]]] = []
        self._step_starts: list[float] = []
        self._step_done: Any = None

    def run(self) -> None:
        parts = self.cfg.SOLVER.ACCUMULATION
        items = range(self.start_iter * parts, self.max_iter * parts)
        with closing(prefetch(self.batches, items, self.cfg)) as self._loader:
            self.train(self.start_iter, self.max_iter)

    def run_step(self) -> None:
        self._consider_compiling()
        seed = int(
            np.random.default_rng([self.cfg.SEED, self.iter, comm.get_rank(), 2]).integers(2**62)
        )
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

        # A parameter that a phase does not train has no gradient, so neither decay nor momentum
        # moves it. Within a phase, gradients keep their memory, which graphs have recorded.
        phase = getattr(self.model, "phase", "")
        self.optimizer.zero_grad(set_to_none=phase != self._phase or not self._backward.enabled)
        if phase != self._phase:
            self._phase = phase
            self._backward.reset()

        parts, outputs = self.cfg.SOLVER.ACCUMULATION, []
        for part in range(parts):
            alone = part < parts - 1 and comm.get_world_size() > 1
            with self._wrapped.no_sync() if alone else nullcontext():
                outputs.append(self._backward(self._with_even_slots(next(self._loader))))
        losses = {name: torch.stack([o[name] for o in outputs]).mean() for name in outputs[0]}

        factor = self.schedule.lr_factor(self.iter)
        for group in self.optimizer.param_groups:
            group["lr"] = factor * group["base_lr"]
        clip_gradients(self.cfg.SOLVER.CLIP_GRADIENTS, list(self._trained.values()))
        self.optimizer.step()
        if self.ema is not None:
            self.ema.update(self.iter)
        self._pending.append((self.iter, factor * self.cfg.SOLVER.BASE_LR, losses))
        self._stay_one_step_ahead()

    def _losses_and_gradients(self, batch: Batch) -> dict[str, Tensor]:
        # oneDNN's bfloat16 gradient of a strided convolution is wrong on a map one cell wide.
        too_narrow = self.device.type == "cpu" and batch["images"].shape[2] <= 64
        with autocast(self.device, self.cfg.SOLVER.AMP.ENABLED and not too_narrow):
            losses = self._wrapped(batch)
        (sum(losses.values()) / self.cfg.SOLVER.ACCUMULATION).backward()
        return {name: loss.detach().float() for name, loss in losses.items()}

    def _with_even_slots(self, batch: Batch) -> Batch:
        """On a GPU, pad the objects to 64, 128, 256... slots, so that shapes recur."""
        if not self._static:
            return batch
        slots = batch["gt_classes"].shape[1]
        extra = max(1 << (slots - 1).bit_length(), 64) - slots
        for name in [name for name in batch if name.startswith("gt_")]:
            value = batch[name].to(self.device, non_blocking=True)
            padding = (0, 0) * (value.dim() - 2) + (0, extra)
            batch[name] = F.pad(value, padding, value=-1 if name == "gt_classes" else 0)
        return batch

    def _stay_one_step_ahead(self) -> None:
        """Batches that wait for the GPU hold pinned memory, so let only one wait."""
        if self.device.type == "cuda":
            if self._step_done is not None:
                self._step_done.synchronize()
            self._step_done = torch.cuda.current_stream().record_event()

    def _consider_compiling(self) -> None:
        mode, done = self.cfg.SPEED.COMPILE, self.iter - self.start_iter
        wanted = mode == "always" and done == 0
        if mode == "auto" and self._static and done <= _COMPILE_DECIDED_AT:
            self._step_starts.append(time.perf_counter())
            if done == _COMPILE_DECIDED_AT:
                pace = np.quantile(np.diff(self._step_starts), 0.25)
                wanted = bool(pace * (self.max_iter - self.iter) > _COMPILE_IF_SECONDS_LEFT)
        if wanted:
            logger.info("Compiling the model, which takes up to three minutes.")
            compile_regions(self.model, dynamic=not self.cfg.INPUT.LETTERBOX)
            self._backward.reset()

    def flush(self) -> None:
        """Put the losses since the last call into storage, or stop at one that is not finite.

        Reading them waits for the device, which is why not every step does.
        """
        pending, self._pending = self._pending, []
        if not pending:
            return
        own = torch.stack([loss for _, _, losses in pending for loss in losses.values()])
        values = iter(np.mean(comm.all_gather(own.tolist()), axis=0).tolist())
        for step, lr, names in pending:
            losses = {name: next(values) for name in names}
            if broken := [name for name, value in losses.items() if not math.isfinite(value)]:
                self._diverged(f"{broken[0]} is {losses[broken[0]]}", step, lr)
            self.storage.iter = step
            self.storage.put_scalars(total_loss=sum(losses.values()), **losses)
            self.storage.put_scalar("lr", lr, smoothing_hint=False)

    def _diverged(self, what: str, step: int, lr: float) -> None:
        raise UserError(
            f"Training diverged: {what} at step {step}, at a learning rate of {lr:.3g}. "
            "Earlier checkpoints are intact. Lower SOLVER.BASE_LR, and continue with --resume."
        )

    def scored_state(self) -> dict[str, Tensor]:
        """The weights to score and predict with: the main process's, or their moving average."""
        state = self.model.state_dict() if self.ema is None else self.ema.state
        if comm.get_world_size() > 1:
            for name, value in state.items():
                if ".running_" in name:
                    dist.broadcast(value, 0)
        return state

    def checkpoint(self, resumable: bool = True) -> dict[str, Any]:
        """The state after the current step. All processes must call this together."""
        self.flush()
        step = min(self.iter, self.max_iter - 1)
        state = self.scored_state()
        if not torch.stack([value.isfinite().all() for value in state.values()]).all():
            self._diverged("a weight is not finite", step, self.optimizer.param_groups[-1]["lr"])
        checkpoint = {"config": self.cfg.dump(), "model": dict(state), "iteration": step}
        if resumable:
            known = self.optimizer.state
            checkpoint["optimizer"] = {n: known[p] for n, p in self._trained.items() if p in known}
            if self.ema is not None:
                checkpoint["live_model"] = dict(self.model.state_dict())
        return checkpoint

    def _restore(self, weights: Weights) -> None:
        if self.ema is not None:
            self.ema.load(weights.state)
        self.model.load_state_dict(weights.extras.get("live_model", weights.state))
        for name, state in weights.extras["optimizer"].items():
            parameter = self._trained[name]
            # The fused step needs the parameter's own memory layout.
            self.optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(v) if v.dim() else v.to(self.device)
                for key, v in state.items()
            }
        self.start_iter = self.iter = weights.extras["iteration"] + 1
