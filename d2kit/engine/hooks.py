"""What happens between steps: logging, checkpoints, scoring, and stopping on a signal."""

import hashlib
import logging
import math
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..checkpoint.files import read_checkpoint, write_checkpoint
from ..checkpoint.stored_config import stored_config
from ..checkpoint.weights import Weights
from ..config import flatten, with_values
from ..config.loading import FOR_STOCK_TOOLS
from ..evaluation.testing import Metrics, headline, leading, score_split
from ..inference.detector import Detector
from ..utils.compat import take_pictures
from ..utils.errors import SharedError
from .job import Job
from .schedule import is_due

_LOG_PERIOD = 20
_SEEN_AS = ("INPUT.BANDS", "INPUT.PIXEL_", "INPUT.SPAN")
_NOT_IN_A_SCORE = ("TEST.EVAL_PERIOD", *FOR_STOCK_TOOLS)

logger = logging.getLogger(__name__)


class Stopped(BaseException):
    """The run was asked to stop, and has saved."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def _save(job: Job, file: Path, checkpoint: dict[str, Any]) -> None:
    if comm.is_main_process():
        kept = job.cfg.SOLVER.CHECKPOINTS_KEPT
        job.folder.save(file, partial(write_checkpoint, checkpoint), kept)


def detector_of(job: Job, checkpoint: dict[str, Any]) -> Detector:
    """Without TEST.AUG, which only a run's last scoring has."""
    return Detector(without_augmentation(job.cfg), weights_of(job, checkpoint))


def weights_of(job: Job, checkpoint: dict[str, Any]) -> Weights:
    return Weights.of_run("the model in training", checkpoint["model"], job.plan)


def without_augmentation(cfg: CfgNode) -> CfgNode:
    return with_values(cfg, {"TEST.AUG.ENABLED": False}) if cfg.TEST.AUG.ENABLED else cfg


class Progress(HookBase):
    """A bar on a terminal, plain lines in the log, metrics.json and TensorBoard."""

    def __init__(self, job: Job) -> None:
        self.folder = job.folder
        self.board: Any = None

    def before_train(self) -> None:
        trainer, main = self.trainer, comm.is_main_process()
        if main:
            self.folder.rewind(trainer.start_iter)
            self.board = SummaryWriter(str(self.folder.path), purge_step=trainer.start_iter)
        self.bar = tqdm(
            desc="Training",
            initial=trainer.start_iter,
            total=trainer.max_iter,
            unit="step",
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not (main and sys.stderr.isatty()),
        )
        self.last_done, self.last_time = trainer.start_iter, time.perf_counter()

    def after_step(self) -> None:
        trainer, done = self.trainer, self.trainer.iter + 1
        self.bar.update()
        self._write_pictures()
        if not (is_due(done, _LOG_PERIOD) or done in (trainer.start_iter + 1, trainer.max_iter)):
            return
        trainer.flush()
        pace = (time.perf_counter() - self.last_time) / (done - self.last_done)
        smoothed = trainer.storage.latest_with_smoothing_hint(_LOG_PERIOD).items()
        latest = {name: value for name, (value, step) in smoothed if step >= self.last_done}
        self.last_done, self.last_time = done, time.perf_counter()
        self.write(trainer.iter, latest | {"time": pace})

        status = f"loss {latest['total_loss']:.3f}, lr {latest['lr']:.2g}"
        self.bar.set_postfix_str(status, refresh=False)
        left = timedelta(seconds=round(pace * (trainer.max_iter - done)))
        rate = trainer.cfg.SOLVER.IMS_PER_BATCH / pace
        line = f"step {done}/{trainer.max_iter}: {status}, {rate:.1f} images/s, {left} left"
        logger.info(line, extra={"progress": True})

    def _write_pictures(self) -> None:
        images, histograms = take_pictures(self.trainer.storage)
        if self.board is not None:
            for name, image, step in images:
                self.board.add_image(name, image, step)
            for histogram in histograms:
                self.board.add_histogram_raw(**histogram)

    def write(self, step: int, values: dict[str, float]) -> None:
        if self.board is not None:
            self.folder.add_metrics(step, values)
            for name, value in values.items():
                self.board.add_scalar(name, value, step)

    def after_train(self) -> None:
        self.bar.close()
        if self.board is not None:
            self.board.close()


class Checkpoints(HookBase):
    """Saves periodically, before scoring, at the end, on SIGINT or SIGTERM, and at a bad image."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.received, self.process = 0, os.getpid()
        self.previous: dict[int, Any] = {}

    def before_train(self) -> None:
        trainer, folder = self.trainer, self.job.folder
        if trainer.start_iter == trainer.max_iter:
            # The schedule has been cut to end at a periodic checkpoint, or had ended before.
            checkpoint = trainer.checkpoint()
            if folder.periodic():
                _save(self.job, folder.final, checkpoint)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.previous[number] = signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: Any) -> None:
        self.received = number
        # An evaluator's forked worker inherits this handler, and its pool waits for it to end.
        if number == signal.SIGTERM and os.getpid() != self.process:
            os._exit(128 + number)

    def after_step(self) -> None:
        trainer, folder, done = self.trainer, self.job.folder, self.trainer.iter + 1
        signals, faults = zip(*comm.all_gather((self.received, trainer.data_fault)), strict=True)
        stop, fault = max(signals), max(faults)
        periods = trainer.cfg.SOLVER.CHECKPOINT_PERIOD, trainer.cfg.TEST.EVAL_PERIOD
        if done == trainer.max_iter:
            _save(self.job, folder.final, trainer.checkpoint())
        elif stop or fault or any(is_due(done, period) for period in periods):
            _save(self.job, folder.at_step(trainer.iter), trainer.checkpoint())
        if stop:
            logger.info(f"Stopped and saved after step {done}. Continue with --resume.")
            raise Stopped(stop)
        if fault:
            raise SharedError(
                f"{fault}. The run is saved after step {done}: mend or remove the image, and "
                "continue with --resume."
            )

    def after_train(self) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)


class Scoring(HookBase):
    """Scores the first labelled test split, and keeps the best weights."""

    def __init__(self, job: Job, progress: Progress) -> None:
        self.job, self.progress = job, progress
        self.best: float | None = None

    def before_train(self) -> None:
        trainer = self.trainer
        if self.job.resumed and self.job.folder.best.is_file() and self.job.data.watched:
            self._restore_best()
        # The checkpoint before a scoring is saved first, so a kill may have come between the two.
        if trainer.start_iter > 0 and self._is_due(trainer.start_iter):
            self._score()

    def after_step(self) -> None:
        if self._is_due(self.trainer.iter + 1):
            self._score()

    def _is_due(self, done: int) -> bool:
        if not self.job.data.watched or done >= self.trainer.max_iter:
            return False
        return is_due(done, self.job.cfg.TEST.EVAL_PERIOD)

    def _conditions(self) -> str:
        """What a score depends on, besides the weights."""
        cfg = self.job.cfg
        values = flatten(cfg)
        tested_as = [
            v
            for k, v in values.items()
            if ("TEST" in k or k.startswith(_SEEN_AS)) and k not in _NOT_IN_A_SCORE
        ]
        described = repr([self.job.plan.data["test"], cfg.INPUT.LETTERBOX, tested_as])
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def _restore_best(self) -> None:
        stored = read_checkpoint(self.job.folder.best)
        comm.synchronize()
        if stored.get("scored_on") == self._conditions():
            self.best = stored["score"]
        elif metrics := self._evaluate(stored):
            logger.info(
                "Scored the best weights again, as the data or its scoring may have changed."
            )
            planned = {"config": stored_config(self.job.cfg), "plan": self.job.plan.record()}
            self.keep_if_best(stored | planned, metrics)

    def _evaluate(self, checkpoint: dict[str, Any]) -> Metrics:
        data = self.job.data
        name = next(name for name, split in data.tests.items() if split is data.watched)
        return score_split(detector_of(self.job, checkpoint), name, data.tests[name])[0]

    def _score(self) -> None:
        checkpoint = self.trainer.checkpoint(resumable=False)
        if metrics := self._evaluate(checkpoint):
            texts = [_summary(task, scores) for task, scores in metrics.items()]
            logger.info(f"step {checkpoint['iteration'] + 1}: {', '.join(texts)}")
            self.progress.write(checkpoint["iteration"], as_scalars(metrics))
            self.keep_if_best(checkpoint, metrics)

    def keep_if_best(self, checkpoint: dict[str, Any], metrics: Metrics) -> None:
        score = headline(metrics)
        if self.best is None or not score <= self.best:
            self.best = score
            scored = {"score": score, "scored_on": self._conditions()}
            _save(self.job, self.job.folder.best, checkpoint | scored)


def _summary(task: str, scores: dict[str, float]) -> str:
    text = f"{task} {leading(scores)} {scores[leading(scores)]:.1f}"
    return f"{text} (AP50 {scores['AP50']:.1f})" if "AP50" in scores else text


def as_scalars(metrics: Metrics) -> dict[str, float]:
    """The scores that are defined, under names such as "bbox/AP"."""
    return {k: v for k, v in flatten_results_dict(metrics).items() if not math.isnan(v)}
