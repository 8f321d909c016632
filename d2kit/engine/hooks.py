"""What happens between steps: logging, checkpoints, scoring, and stopping on a signal."""

import logging
import math
import signal
import sys
import threading
import time
from datetime import timedelta
from typing import Any

from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from tqdm import tqdm

from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import Weights
from ..evaluation.testing import Metrics, evaluate, headline
from ..inference.detector import Detector

_LOG_PERIOD = 20

logger = logging.getLogger(__name__)


class Stopped(BaseException):
    """The run was asked to stop, and has saved."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def _due(done: int, period: int) -> bool:
    return period > 0 and done % period == 0


class Progress(HookBase):
    """A bar on a terminal, plain lines in the log, metrics.json and TensorBoard."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.writers: list[Any] = []

    def before_train(self) -> None:
        trainer, main = self.trainer, comm.is_main_process()
        if main:
            self.folder.rewind(trainer.start_iter)
            self.writers = [
                JSONWriter(str(self.folder.path / "metrics.json")),
                TensorboardXWriter(str(self.folder.path), purge_step=trainer.start_iter),
            ]
        self.bar = tqdm(
            desc="Training",
            initial=trainer.start_iter,
            total=trainer.max_iter,
            unit="step",
            smoothing=0.05,
            dynamic_ncols=True,
            disable=not (main and sys.stderr.isatty()),
        )
        self.mark = trainer.start_iter, time.perf_counter()

    def after_step(self) -> None:
        trainer, done = self.trainer, self.trainer.iter + 1
        self.bar.update()
        if (
            _due(done, _LOG_PERIOD)
            or done == trainer.max_iter
            or "lr" not in trainer.storage.latest()
        ):
            trainer.flush()
            now = time.perf_counter()
            pace, self.mark = (now - self.mark[1]) / (done - self.mark[0]), (done, now)
            trainer.storage.put_scalar("time", pace, smoothing_hint=False)
            latest = trainer.storage.latest_with_smoothing_hint(_LOG_PERIOD)
            status = f"loss {latest['total_loss'][0]:.3f}, lr {latest['lr'][0]:.2g}"
            self.bar.set_postfix_str(status, refresh=False)
            left = timedelta(seconds=round(pace * (trainer.max_iter - done)))
            rate = trainer.cfg.SOLVER.IMS_PER_BATCH / pace
            line = f"step {done}/{trainer.max_iter}: {status}, {rate:.1f} images/s, {left} left"
            logger.info(line, extra={"progress": True})
            self.write()

    def write(self) -> None:
        for writer in self.writers:
            writer.write()

    def record(self, metrics: Metrics) -> None:
        """Log scores at the current step, even if its losses are written already."""
        self.trainer.storage.put_scalars(**as_scalars(metrics), smoothing_hint=False)
        for writer in self.writers:
            writer._last_write = min(writer._last_write, self.trainer.storage.iter - 1)
        self.write()

    def after_train(self) -> None:
        self.bar.close()
        for writer in self.writers:
            writer.close()


class Checkpoints(HookBase):
    """Saves periodically, before scoring, at the end, and on SIGINT or SIGTERM."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.received = 0
        self.previous: dict[int, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.previous[number] = signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: Any) -> None:
        self.received = number

    def after_step(self) -> None:
        trainer, done = self.trainer, self.trainer.iter + 1
        stop = max(comm.all_gather(self.received))
        periods = trainer.schedule.checkpoint_period, trainer.schedule.eval_period
        if stop or done == trainer.max_iter or any(_due(done, period) for period in periods):
            checkpoint = trainer.checkpoint()
            file = self.folder.path / f"model_{trainer.iter:07d}.pth"
            if comm.is_main_process():
                file = self.folder.final if done == trainer.max_iter else file
                self.folder.save(file, checkpoint, trainer.cfg.SOLVER.CHECKPOINTS_KEPT)
        if stop:
            logger.info(f"Stopped and saved after step {done}. Continue with --resume.")
            raise Stopped(stop)

    def after_train(self) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)


class Scoring(HookBase):
    """Scores the first labelled test split, and keeps model_best.pth."""

    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        self.folder, self.progress = folder, progress
        self.best = folder.best_score() if comm.is_main_process() else None

    def before_train(self) -> None:
        # The checkpoint before a scoring is saved first, so a kill may have come between the two.
        trainer = self.trainer
        if 0 < trainer.start_iter < trainer.max_iter and _due(
            trainer.start_iter, trainer.schedule.eval_period
        ):
            trainer.iter = trainer.storage.iter = trainer.start_iter - 1
            self._score()

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if _due(done, self.trainer.schedule.eval_period) and done < self.trainer.max_iter:
            self._score()

    def _score(self) -> None:
        trainer = self.trainer
        if (split := trainer.job.watched) is None:
            return
        checkpoint = trainer.checkpoint(resumable=False)
        metrics, _ = evaluate(Detector(trainer.cfg, as_weights(trainer, checkpoint)), split)
        if metrics:
            text = ", ".join(
                f"{t} AP {m['AP']:.1f} (AP50 {m['AP50']:.1f})" for t, m in metrics.items()
            )
            logger.info(f"step {trainer.iter + 1}: {text}")
            self.progress.record(metrics)
            self.keep_if_best(checkpoint, metrics)

    def keep_if_best(self, checkpoint: dict[str, Any], metrics: Metrics) -> None:
        score = headline(metrics)
        if self.best is None or not score <= self.best:
            self.best = score
            kept = self.trainer.cfg.SOLVER.CHECKPOINTS_KEPT
            self.folder.save(self.folder.best, {**checkpoint, "score": score}, kept)


def as_scalars(metrics: Metrics) -> dict[str, float]:
    """The scores that are defined, under names such as "bbox/AP"."""
    return {k: v for k, v in flatten_results_dict(metrics).items() if not math.isnan(v)}


def as_weights(trainer: Any, checkpoint: dict[str, Any]) -> Weights:
    return Weights("the model in training", checkpoint["model"], cfg=trainer.cfg)
