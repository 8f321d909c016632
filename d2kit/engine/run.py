"""One process's part in a run: train if asked, then score and report."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2.utils import comm

from ..checkpoint.run_folder import RunFolder
from ..checkpoint.stored_config import stored_config
from ..checkpoint.weights import Weights
from ..evaluation.expected import check_expected
from ..evaluation.summary import format_metrics
from ..evaluation.testing import Metrics, score_split
from ..inference.detector import Detector
from ..report.analysis import analyse
from ..report.page import write_report
from ..utils.errors import SharedError, UserError
from ..utils.logs import logging_to
from .hooks import Checkpoints, Progress, Scoring, as_scalars, weights_of, without_augmentation
from .job import Job, prepare
from .planning import describe
from .request import Request
from .trainer import Trainer

logger = logging.getLogger(__name__)


def run(request: Request, announce: Callable[[Path], None] | None = None) -> dict[str, Any]:
    """The results in the form of ``DefaultTrainer.test``; empty on all but the main process.

    Args:
        announce: is told, on the main process, which file the results will be in.
    """
    with ExitStack() as stack:
        stack.enter_context(logging_to(None, comm.is_main_process()))
        # Training holds its folder before it looks into it. Scoring's folder follows from its plan.
        if not request.eval_only:
            stack.enter_context(_writing_to(request.folder))
        job = _prepare_together(request)
        if request.eval_only:
            stack.enter_context(_writing_to(job.folder))
        if announce and comm.is_main_process():
            announce(job.folder.results)
        stack.enter_context(_cudnn_benchmark(job.cfg.CUDNN_BENCHMARK))
        try:
            return _score(job) if request.eval_only else _train(job)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise UserError(_out_of_memory(job)) from None
            raise


@contextmanager
def _writing_to(folder: RunFolder) -> Iterator[None]:
    if not comm.is_main_process():
        yield
        return
    with folder.claimed(), logging_to(folder.log):
        yield


@contextmanager
def _cudnn_benchmark(enabled: bool) -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _prepare_together(request: Request) -> Job:
    """A mistake that any process finds is raised by all."""
    try:
        job, fault = prepare(request), ""
    except UserError as error:
        fault = str(error)
    if fault := max(comm.all_gather(fault)):
        raise SharedError(fault)
    return job


def _begin(job: Job) -> None:
    if comm.is_main_process():
        job.folder.begin(stored_config(job.cfg), job.plan.record(), job.data.held_out)


def _score(job: Job) -> dict[str, Any]:
    assert job.weights is not None
    logger.info(f"Scoring {job.weights.source} into {job.folder.path}")
    detector = Detector(without_augmentation(job.cfg), job.weights)
    if not job.folder.has_checkpoints():  # Otherwise these are the records of its training.
        _begin(job)
    return _finish(job, _test(job, detector), job.weights)


def _train(job: Job) -> dict[str, Any]:
    logger.info(f"\n{describe(job.plan)}\n")
    trainer, folder = Trainer(job), job.folder
    if trainer.start_iter > trainer.max_iter:
        raise SharedError(
            f"{folder.path} has done {trainer.start_iter} steps, but the schedule now has only "
            f"{trainer.max_iter}. Give the run's own SOLVER.MAX_ITER or SOLVER.EPOCHS, or more."
        )
    _begin(job)
    logger.info(
        f"Training steps {trainer.start_iter:,} to {trainer.max_iter:,} on "
        f"{comm.get_world_size()} x {trainer.device.type}, into {folder.path}"
    )
    progress = Progress(job)
    scoring = Scoring(job, progress)
    trainer.run([progress, Checkpoints(job), scoring])

    checkpoint = trainer.checkpoint(resumable=False)
    weights = weights_of(job, checkpoint)
    results = _test(job, Detector(without_augmentation(job.cfg), weights))
    if results:
        metrics = next(iter(results.values()))
        scoring.keep_if_best(checkpoint, metrics)
        folder.add_metrics(trainer.max_iter, as_scalars(metrics))
    return _finish(job, results, weights)


def _test(job: Job, detector: Detector) -> dict[str, Metrics]:
    """Score every test split. The first with labels is the one that the report analyses."""
    results: dict[str, Metrics] = {}
    for position, (name, split) in enumerate(job.data.tests.items()):
        output = job.folder.inference / name if position else job.folder.inference
        metrics, evaluator = score_split(detector, name, split, output)
        if metrics:
            if not results and evaluator is not None:
                job.folder.write_analysis(analyse(evaluator, detector.levels))
            results[name] = metrics
            logger.info(f"Scores on {name}:\n{format_metrics(metrics)}")
    return results


def _add_augmented(job: Job, by_split: dict[str, Metrics], weights: Weights) -> None:
    """Score once more under TEST.AUG. The tasks then have Detectron2's names, such as bbox_TTA."""
    detector = Detector(job.cfg, weights)
    for name, split in job.data.tests.items():
        metrics, _ = score_split(detector, name, split, job.folder.inference / f"{name}_TTA")
        if metrics := {f"{task}_TTA": scores for task, scores in metrics.items()}:
            by_split[name] |= metrics
            logger.info(f"Scores on {name} with TEST.AUG:\n{format_metrics(metrics)}")


def _finish(job: Job, by_split: dict[str, Metrics], weights: Weights) -> dict[str, Any]:
    folder = job.folder
    if job.cfg.TEST.AUG.ENABLED:
        _add_augmented(job, by_split, weights)
    results: dict[str, Any] = next(iter(by_split.values())) if len(by_split) == 1 else by_split
    if comm.is_main_process():
        folder.write_results(results)
        write_report([folder.path], folder.report)
        logger.info(f"Report: {folder.report}")
        check_expected(job.cfg, next(iter(by_split.values()), {}))
    return results


def _out_of_memory(job: Job) -> str:
    solver = job.cfg.SOLVER
    size = "INPUT.LETTERBOX" if job.cfg.INPUT.LETTERBOX else "INPUT.MIN_SIZE_* and MAX_SIZE_*"
    each = solver.IMS_PER_BATCH // comm.get_world_size() // solver.ACCUMULATION
    if job.data.train is None or each == 1:
        return f"Out of memory. Lower {size}, or use a smaller backbone."
    factor = next(n for n in range(2, each + 1) if each % n == 0)
    return (
        f"Out of memory with {each} images at once. Set SOLVER.ACCUMULATION "
        f"{factor * solver.ACCUMULATION}, which keeps the batch and the schedule, or lower {size}. "
        "Add --resume to continue."
    )
