"""How long a run is, and its learning rate at each step. It has no state to save."""

import math
from bisect import bisect_right

from detectron2.config import CfgNode

from ..data.views import round_up


class Schedule:
    def __init__(self, cfg: CfgNode, steps_per_epoch: int, scored_images: int = 0) -> None:
        self.solver = solver = cfg.SOLVER
        steps = solver.MAX_ITER
        if solver.EPOCHS > 0:
            fewest, most = solver.ITER_RANGE
            steps = max(min(round(solver.EPOCHS * steps_per_epoch), most or math.inf), fewest, 1)
        self._steps = steps
        self._milestones = sorted(round(s * steps / solver.MAX_ITER) for s in solver.STEPS)
        self._warmup = min(solver.WARMUP_ITERS, steps // 4)

        # Schedules count detection steps. Each epoch of them follows a diagonal epoch.
        diagonal = cfg.MODEL.DIAGNET.DIAGONAL
        self._alternation = diagonal.EPOCH_ITERS if diagonal.ALTERNATE else 0
        self.max_iter = steps
        if self._alternation:
            self.max_iter += round_up(steps, self._alternation)

        self.mosaic_until = round(cfg.INPUT.MOSAIC_UNTIL * self.max_iter)
        self.checkpoint_period = solver.CHECKPOINT_PERIOD or min(
            max(self.max_iter // 10, 100), 5000
        )
        self.eval_period = cfg.TEST.EVAL_PERIOD
        if self.eval_period < 0:
            # Scoring an image can cost as much as training on it, as test images are often larger.
            affordable = 4 * scored_images // solver.IMS_PER_BATCH
            times = max(min(self.max_iter // max(affordable, 200), 5), 1)
            self.eval_period = math.ceil(self.max_iter / times)

    def lr_factor(self, step: int) -> float:
        """The multiple of SOLVER.BASE_LR at ``step``, as Detectron2's schedulers give it."""
        if self._alternation:
            epoch, position = divmod(step, self._alternation)
            step = min(epoch // 2 * self._alternation + position, self._steps - 1)
        if step >= self._warmup:
            return self._decay(step)
        start = self.solver.WARMUP_FACTOR * self._decay(0)
        progress = step / self._warmup if self.solver.WARMUP_METHOD == "linear" else 0
        return start + (self._decay(self._warmup) - start) * progress

    def _decay(self, step: int) -> float:
        name, progress = self.solver.LR_SCHEDULER_NAME, step / self._steps
        if name == "WarmupMultiStepLR":
            return self.solver.GAMMA ** bisect_right(self._milestones, step)
        left = (1 + math.cos(math.pi * progress)) / 2 if name == "WarmupCosineLR" else 1 - progress
        end = self.solver.BASE_LR_END / self.solver.BASE_LR
        return end + (1 - end) * left


def scale_to_batch(cfg: CfgNode, batch_size: int) -> None:
    """Keep the number of images seen, and scale the rate: linearly for SGD, by root for AdamW."""
    solver = cfg.SOLVER
    ratio = batch_size / solver.IMS_PER_BATCH
    solver.IMS_PER_BATCH = batch_size
    for key in ("BASE_LR", "BASE_LR_END"):
        solver[key] *= ratio if solver.OPTIMIZER == "SGD" else math.sqrt(ratio)
    for key in ("MAX_ITER", "WARMUP_ITERS"):
        solver[key] = math.ceil(solver[key] / ratio)
    for key in ("STEPS", "ITER_RANGE"):
        solver[key] = type(solver[key])(math.ceil(step / ratio) for step in solver[key])
