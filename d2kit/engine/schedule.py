"""How long a run is, and its learning rate at each step. It has no state to save."""

import math

from detectron2.config import CfgNode
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import (
    CompositeParamScheduler,
    ConstantParamScheduler,
    CosineParamScheduler,
    LinearParamScheduler,
    MultiStepParamScheduler,
    ParamScheduler,
)

_SMOOTH = {"WarmupCosineLR": CosineParamScheduler, "WarmupLinearLR": LinearParamScheduler}


def is_due(steps: int, period: int) -> bool:
    return period > 0 and steps % period == 0


class Schedule:
    def __init__(self, cfg: CfgNode, steps_per_epoch: int) -> None:
        solver = cfg.SOLVER
        steps = solver.MAX_ITER
        if solver.EPOCHS > 0:
            fewest, most = solver.ITER_RANGE
            steps = max(min(round(solver.EPOCHS * steps_per_epoch), most or math.inf), fewest, 1)
        self._steps = steps
        warmup = min(solver.WARMUP_ITERS, steps // 4) / steps
        self._factor = WarmupParamScheduler(
            _decay(solver, steps), solver.WARMUP_FACTOR, warmup, solver.WARMUP_METHOD
        )

        # Schedules count detection steps. Each epoch of them follows a diagonal epoch.
        diagonal = cfg.MODEL.DIAGNET.DIAGONAL
        self._alternation = diagonal.EPOCH_ITERS if diagonal.ALTERNATE else 0
        self.max_iter = steps
        if self._alternation:
            self.max_iter += math.ceil(steps / self._alternation) * self._alternation
        self.mosaic_until = round(cfg.INPUT.MOSAIC_UNTIL * self.max_iter)
        # The steps before this one take the pretrained part's maps from the feature cache.
        self.cached_until = self.max_iter if cfg.INPUT.WARP_FEATURES else 0
        if solver.TUNE.BLOCKS:
            self.cached_until = round(solver.TUNE.FROM * self.cached_until)
        self._tuning_warmup = min(solver.WARMUP_ITERS, (self.max_iter - self.cached_until) // 4)

    def pretrained_factor(self, step: int) -> float:
        """A further multiple for the pretrained part, which warms up as its own phase begins."""
        if not self.cached_until:
            return 1
        return min(max(step - self.cached_until + 1, 0) / max(self._tuning_warmup, 1), 1)

    def lr_factor(self, step: int) -> float:
        """The multiple of SOLVER.BASE_LR at ``step``."""
        if self._alternation:
            epoch, position = divmod(step, self._alternation)
            step = min(epoch // 2 * self._alternation + position, self._steps - 1)
        return self._factor(step / self._steps)


def _decay(solver: CfgNode, steps: int) -> ParamScheduler:
    end = solver.BASE_LR_END / solver.BASE_LR
    if solver.LR_SCHEDULER_NAME in _SMOOTH:
        parts = [ConstantParamScheduler(1), _SMOOTH[solver.LR_SCHEDULER_NAME](1, end)]
        return CompositeParamScheduler(parts, [solver.HOLD, 1 - solver.HOLD], ["rescaled"] * 2)
    # In a short run, several drops may fall on one step, or outside it.
    drops = [round(step * steps / solver.MAX_ITER) for step in solver.STEPS]
    milestones = sorted({drop for drop in drops if 0 < drop < steps})
    values = [solver.GAMMA ** sum(drop <= start for drop in drops) for start in [0, *milestones]]
    return MultiStepParamScheduler(values, steps, milestones)
