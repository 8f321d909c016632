"""How long a run is, and its learning rate at each step. It has no state to save."""

import math

from detectron2.config import CfgNode
from detectron2.solver import WarmupParamScheduler
from fvcore.common.param_scheduler import (
    CosineParamScheduler,
    LinearParamScheduler,
    MultiStepParamScheduler,
    ParamScheduler,
)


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

    def lr_factor(self, step: int) -> float:
        """The multiple of SOLVER.BASE_LR at ``step``."""
        if self._alternation:
            epoch, position = divmod(step, self._alternation)
            step = min(epoch // 2 * self._alternation + position, self._steps - 1)
        return self._factor(step / self._steps)


def _decay(solver: CfgNode, steps: int) -> ParamScheduler:
    end = solver.BASE_LR_END / solver.BASE_LR
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        return CosineParamScheduler(1, end)
    if solver.LR_SCHEDULER_NAME == "WarmupLinearLR":
        return LinearParamScheduler(1, end)
    # In a short run, several drops may fall on one step, or outside it.
    drops = [round(step * steps / solver.MAX_ITER) for step in solver.STEPS]
    milestones = sorted({drop for drop in drops if 0 < drop < steps})
    values = [solver.GAMMA ** sum(drop <= start for drop in drops) for start in [0, *milestones]]
    return MultiStepParamScheduler(values, steps, milestones)
