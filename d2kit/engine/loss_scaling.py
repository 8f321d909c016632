"""Loss scaling, which keeps small gradients from vanishing in float16."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Lower and quicker than PyTorch's, whose search for the scale would cost a short run many steps.
_FIRST_SCALE, _STEPS_BEFORE_DOUBLING = 2.0**12, 500
# If gradients overflow even at this scale, scaling is not the cause.
_LOWEST_SCALE = 2.0**-6


class _Together:
    """Several optimisers as one, so that an overflow anywhere skips the step of all."""

    def __init__(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.optimizers = optimizers
        self.param_groups = [group for own in optimizers for group in own.param_groups]

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()


class LossScaling:
    """If it is not ``enabled``, it only takes the steps."""

    def __init__(
        self, optimizers: Sequence[torch.optim.Optimizer], device: torch.device, enabled: bool
    ) -> None:
        self._optimizers: Any = _Together(optimizers)
        self._scaler = torch.amp.GradScaler(
            device.type, _FIRST_SCALE, growth_interval=_STEPS_BEFORE_DOUBLING, enabled=enabled
        )

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, clip: Callable[[], None]) -> None:
        """Call ``clip`` on the true gradients, and apply them unless one has overflowed."""
        self._scaler.unscale_(self._optimizers)
        clip()
        self._scaler.step(self._optimizers)
        self._scaler.update()

    @property
    def has_failed(self) -> bool:
        return self._scaler.get_scale() < _LOWEST_SCALE

    def state_dict(self) -> dict[str, Any]:
        """Empty if it is not enabled."""
        return self._scaler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._scaler.load_state_dict(state)
