"""The training step."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase, TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from fvcore.nn.precise_bn import get_bn_modules
from torch import Tensor, nn

from ..data.loader import TrainBatches, prefetch
from ..data.mapped import MappedBatches
from ..data.sampler import BatchPlan
from ..modeling.speed.compiling import CompileDecision, compile_regions
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast, can_train_in_bf16
from ..ops.batch import Batch, with_recurring_slots
from ..ops.dispatch import has_kernels
from ..utils.errors import UserError
from .frozen_trunk import FrozenTrunk
from .job import Job
from .losses import PendingLosses, diverged
from .norms import measure_norms
from .schedule import Schedule
from .state import TrainingState
from .step_hooks import CurrentLosses, Pictures, PreciseNorms, states_of, users_hooks

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Every step is a function of the weights, the optimiser, the seed and the step's number."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        train = job.data.train
        assert train is not None
        self.job, self.cfg = job, job.cfg
        self.device = torch.device(self.cfg.MODEL.DEVICE)
        objects = train.owners[train.trainable], train.labels[train.trainable]
        order = BatchPlan.from_config(self.cfg, train.sizes, *objects)
        self.schedule = Schedule(self.cfg, order.steps_per_epoch)
        self.batches: Any
        if is_mapped := bool(self.cfg.DATALOADER.MAPPER):
            self.batches = MappedBatches(self.cfg, train, order)
        else:
            self.batches = TrainBatches(self.cfg, train, order, self.schedule.mosaic_until)
        self.state = TrainingState(job)
        self.model = self.state.model
        self.start_iter = self.iter = self.state.steps_done
        self.max_iter = self.schedule.max_iter
        self.optimizer = self.state.optimizers[0]  # Detectron2's hooks look for it here.
        self._users_hooks = users_hooks(self.cfg)
        if job.resumed and job.weights is not None:
            for name, state in job.weights.extras.get("hooks", {}).items():
                if name in self._users_hooks:
                    self._users_hooks[name].load_state_dict(state)
        job.weights = None  # They are in the model now.

        if self.cfg.TEST.PRECISE_BN.ENABLED and not get_bn_modules(self.model):
            raise UserError("TEST.PRECISE_BN would have no effect: no batch norm is trained.")
        is_padded = self.model.fixed_shapes and not is_mapped
        lacks_masks = (train.trainable & ~train.masks.present).any()
        if self.cfg.MODEL.MASK_ON and lacks_masks and not is_padded:
            raise UserError(
                "Some objects have no mask, and Detectron2's own ROI heads cannot skip them. "
                "Use the standard heads with SPEED.FAST True, or set MODEL.MASK_ON False."
            )
        self._frozen = None
        if self.start_iter < self.schedule.cached_until:
            self._frozen = FrozenTrunk(self.cfg, self.model, self.batches.augment.images)
        self._wrapped: Any = self.model
        if comm.get_world_size() > 1:
            has_phases = self.model.has_phases or self.cfg.SOLVER.TUNE.BLOCKS > 0
            self._wrapped = nn.parallel.DistributedDataParallel(
                self.model, broadcast_buffers=False, find_unused_parameters=has_phases
            )
        self._static = is_padded and has_kernels(self.device)
        graphs = self._static and self.cfg.SPEED.CUDA_GRAPHS and comm.get_world_size() == 1
        self._backward = Graphed(self._losses_and_gradients, self.device, graphs)
        self._compiling = CompileDecision(self.cfg.SPEED.COMPILE, may_gain=self._static)
        self._losses = PendingLosses()
        self._phase: object = None
        self._step_done: Any = None
        # Each step fetches the next one's batches, so that a hook can save if they are unreadable.
        self.next_batches: list[Any] = []  # padded ones, or lists of what a mapper gives
        self.data_fault = ""

    def run(self, hooks: Sequence[HookBase] = ()) -> None:
        """As ``TrainerBase.train``, which would also log a traceback for a user's mistake."""
        self.register_hooks([*self._configured_hooks(), *hooks])
        with self.loading():
            try:
                self.before_train()
                for step in range(self.start_iter, self.max_iter):
                    self.iter = step
                    self.before_step()
                    self.run_step()
                    self.after_step()
            finally:
                self.after_train()

    def _configured_hooks(self) -> list[HookBase]:
        hooks = [CurrentLosses(), *self._users_hooks.values()] if self._users_hooks else []
        if self.cfg.TEST.PRECISE_BN.ENABLED:
            hooks.append(PreciseNorms())
        if self.cfg.VIS_PERIOD:
            hooks.append(Pictures())
        return hooks

    @contextmanager
    def loading(self) -> Iterator[None]:
        """The context in which steps run."""
        parts = self.cfg.SOLVER.ACCUMULATION
        items = range(self.start_iter * parts, self.max_iter * parts)
        with (
            EventStorage(self.start_iter) as self.storage,
            closing(prefetch(self.batches, items, self.cfg)) as self._loader,
        ):
            if self._frozen is not None:
                steps_left = self.schedule.cached_until - self.start_iter
                self._frozen.prepare(steps_left * self.cfg.SOLVER.IMS_PER_BATCH)
            self._fetch()
            if self.data_fault:
                raise UserError(self.data_fault)
            yield

    def run_step(self) -> None:
        if self._compiling.is_due(self.iter - self.start_iter, self.max_iter - self.iter):
            logger.info("Compiling the model, which takes up to three minutes.")
            compile_regions(self.model, dynamic=not self.cfg.INPUT.LETTERBOX)
            self._backward.reset()
        self._seed()
        self._clear_gradients()

        outputs = []
        for part, batch in enumerate(self.next_batches, 1):
            alone = part < len(self.next_batches) and comm.get_world_size() > 1
            with self._wrapped.no_sync() if alone else nullcontext():
                padded = with_recurring_slots(batch, self.device) if self._static else batch
                work = self._losses_and_gradients if isinstance(batch, list) else self._backward
                outputs.append(work(padded))
        losses = {name: torch.stack([o[name] for o in outputs]).mean() for name in outputs[0]}

        factor = self.schedule.lr_factor(self.iter)
        self.state.apply_gradients(factor, self.schedule.pretrained_factor(self.iter))
        if self.state.scaling.has_failed:
            raise diverged(
                "gradients overflow float16", self.iter, factor * self.cfg.SOLVER.BASE_LR
            )
        self._losses.add(self.iter, factor * self.cfg.SOLVER.BASE_LR, losses)
        self._stay_one_step_ahead()
        self._fetch()

    def _fetch(self) -> None:
        parts = self.cfg.SOLVER.ACCUMULATION if self.state.steps_done < self.max_iter else 0
        try:
            self.next_batches = [next(self._loader) for _ in range(parts)]
            if self._frozen is not None and self.state.steps_done < self.schedule.cached_until:
                self.next_batches = list(map(self._frozen.with_maps, self.next_batches))
        except UserError as error:
            self.next_batches, self.data_fault = [], str(error)

    def _seed(self) -> None:
        rng = np.random.default_rng([self.cfg.SEED, self.iter, comm.get_rank(), 2])
        seed = int(rng.integers(2**62))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _clear_gradients(self) -> None:
        # A parameter that a phase does not train has no gradient, so neither decay nor momentum
        # moves it. Within a phase, gradients keep their memory, which graphs have recorded.
        phase = self.model.phase, self.iter < self.schedule.cached_until
        self.state.clear_gradients(set_to_none=phase != self._phase or not self._backward.enabled)
        if phase != self._phase:
            self._phase = phase
            self._backward.reset()

    def _losses_and_gradients(self, batch: Any) -> dict[str, Tensor]:
        with self._precision(batch):
            losses = self._wrapped(batch)
        self.state.scaling.backward(sum(losses.values()) / self.cfg.SOLVER.ACCUMULATION)
        return {name: loss.detach().float() for name, loss in losses.items()}

    def _precision(self, batch: Batch | list) -> torch.autocast:
        if self.state.in_float16:
            return autocast(self.device, True, float16=True)
        is_safe = isinstance(batch, list) or can_train_in_bf16(self.device, batch)
        return autocast(self.device, self.cfg.SOLVER.AMP.ENABLED and is_safe)

    def measure_norms(self) -> None:
        """TEST.PRECISE_BN, on the batches that would follow the run's last."""
        first, count = (
            self.max_iter * self.cfg.SOLVER.ACCUMULATION,
            self.cfg.TEST.PRECISE_BN.NUM_ITER,
        )
        with (
            closing(prefetch(self.batches, range(first, first + count), self.cfg)) as loader,
            EventStorage(self.iter),  # What the model notes meanwhile is not of a step.
        ):
            batches = (
                own if isinstance(own, list) else {k: v.to(self.device) for k, v in own.items()}
                for own in loader
            )
            measure_norms(self.model, self.state.average, batches, count)

    def _stay_one_step_ahead(self) -> None:
        """Batches that wait for the GPU hold pinned memory, so let only one wait."""
        if self.device.type == "cuda":
            if self._step_done is not None:
                self._step_done.synchronize()
            self._step_done = torch.cuda.current_stream().record_event()

    def flush(self) -> None:
        """Put the losses since the last call into storage."""
        self._losses.flush(self.storage)

    def checkpoint(self, resumable: bool = True) -> dict[str, Any]:
        """The state after the last step, if that is finite. All processes must call this."""
        self.flush()
        checkpoint = self.state.checkpoint(resumable)
        if resumable and self._users_hooks:
            checkpoint["hooks"] = states_of(self._users_hooks)
        if not torch.stack(
            [value.isfinite().all() for value in checkpoint["model"].values()]
        ).all():
            lr = self.cfg.SOLVER.BASE_LR * self.schedule.lr_factor(checkpoint["iteration"])
            raise diverged("a weight is not finite", checkpoint["iteration"], lr)
        return checkpoint
