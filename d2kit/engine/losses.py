"""Losses on their way to the log. Reading them waits for the device, so not every step does."""

import math

import numpy as np
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor

from ..utils.errors import SharedError


class PendingLosses:
    def __init__(self) -> None:
        self._steps: list[tuple[int, float, dict[str, Tensor]]] = []

    def add(self, step: int, lr: float, losses: dict[str, Tensor]) -> None:
        self._steps.append((step, lr, losses))

    def flush(self, storage: EventStorage) -> None:
        """Store their means over all processes, or stop at one that is not finite."""
        steps, self._steps = self._steps, []
        if not steps:
            return
        own = torch.stack([loss for _, _, losses in steps for loss in losses.values()])
        values = iter(np.mean(comm.all_gather(own.tolist()), axis=0).tolist())
        for step, lr, names in steps:
            losses = {name: next(values) for name in names}
            if broken := [name for name, value in losses.items() if not math.isfinite(value)]:
                raise diverged(f"{broken[0]} is {losses[broken[0]]}", step, lr)
            storage.iter = step
            storage.put_scalars(total_loss=sum(losses.values()), **losses)
            storage.put_scalar("lr", lr, smoothing_hint=False)


def diverged(what: str, step: int, lr: float) -> SharedError:
    return SharedError(
        f"Training diverged: {what} at step {step}, at a learning rate of {lr:.3g}. "
        "Earlier checkpoints are intact. Lower SOLVER.BASE_LR, and continue with --resume."
    )
