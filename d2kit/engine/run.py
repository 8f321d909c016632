"""One process's part in a run: train if asked, then score and report."""

import json
import logging
from contextlib import ExitStack
from typing import Any

import torch
from detectron2.utils import comm

from ..checkpoint.run_folder import RunFolder
from ..evaluation.summary import format_metrics
from ..evaluation.testing import Metrics, evaluate
from ..inference.detector import Detector
from ..report.analysis import write_analysis
from ..report.page import write_report
from ..utils.errors import UserError
from ..utils.files import to_json, write_text
from ..utils.logs import logging_to
from .hooks import Checkpoints, Progress, Scoring, as_scalars, as_weights
from .job import Job, Request, prepare
from .trainer import Trainer

logger = logging.getLogger(__name__)


def run(request: Request) -> dict[str, Any]:
    """The results in the form of ``DefaultTrainer.test``; empty on all but the main process."""
    cfg, main = request.cfg, comm.is_main_process()
    folder = RunFolder(cfg.OUTPUT_DIR)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    with ExitStack() as stack:
        if main:
            folder.claim()
            stack.callback(folder.release)
        stack.enter_context(logging_to(folder.path / "log.txt", main))
        job = prepare(request)
        comm.synchronize()
        try:
            if not request.eval_only:
                return _train(job, folder)
            assert job.weights is not None
            logger.info(f"Scoring {job.weights.source}")
            detector = Detector(cfg, job.weights)
            if main and not (folder.path / "config.yaml").exists():
                write_text(folder.path / "config.yaml", cfg.dump())
            return _finish(_test(job, detector, folder), folder)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
                raise UserError(_out_of_memory(job)) from None
            raise


def _train(job: Job, folder: RunFolder) -> dict[str, Any]:
    trainer, main = Trainer(job), comm.is_main_process()
    if trainer.start_iter > trainer.max_iter:
        raise UserError(
            f"{folder.path} has done {trainer.start_iter} steps, but the schedule now has only "
            f"{trainer.max_iter}. Give the run's own SOLVER.MAX_ITER or SOLVER.EPOCHS, or more."
        )
    if main:
        write_text(folder.path / "config.yaml", job.cfg.dump())
        if job.held_out is not None:
            write_text(folder.path / "split.json", to_json({"val": job.held_out}))
        (folder.path / "results.json").unlink(missing_ok=True)
    logger.info(
        f"Training steps {trainer.start_iter:,} to {trainer.max_iter:,} on "
        f"{comm.get_world_size()} x {trainer.device.type}, into {folder.path}"
    )
    progress = Progress(folder)
    scoring = Scoring(folder, progress)
    trainer.register_hooks([progress, Checkpoints(folder), scoring])
    trainer.run()

    if trainer.start_iter == trainer.max_iter and job.resumed:
        # The schedule may have been cut to end at a periodic checkpoint.
        final = trainer.checkpoint()
        if main and folder.periodic():
            folder.save(folder.final, final, job.cfg.SOLVER.CHECKPOINTS_KEPT)
    checkpoint = trainer.checkpoint(resumable=False)
    results = _test(job, Detector(job.cfg, as_weights(trainer, checkpoint)), folder)
    if results:
        metrics = next(iter(results.values()))
        scoring.keep_if_best(checkpoint, metrics)
        with open(folder.path / "metrics.json", "a") as file:
            print(json.dumps({**as_scalars(metrics), "iteration": trainer.max_iter}), file=file)
    return _finish(results, folder)


def _test(job: Job, detector: Detector, folder: RunFolder) -> dict[str, Metrics]:
    """Score every test split. The first with labels is the one that the report analyses."""
    results: dict[str, Metrics] = {}
    for position, (name, split) in enumerate(job.tests.items()):
        output = folder.path / "inference"
        metrics, evaluator = evaluate(detector, split, output / name if position else output)
        if metrics:
            if not results:
                write_analysis(folder.path, evaluator)
            results[name] = metrics
            logger.info(f"Scores on {name}:\n{format_metrics(metrics)}")
    return results


def _finish(by_split: dict[str, Metrics], folder: RunFolder) -> dict[str, Any]:
    results: dict[str, Any] = next(iter(by_split.values())) if len(by_split) == 1 else by_split
    if comm.is_main_process():
        write_text(folder.path / "results.json", to_json(results))
        write_report([folder.path], folder.path / "report.html")
        logger.info(f"Report: {folder.path / 'report.html'}")
    return results


def _out_of_memory(job: Job) -> str:
    solver = job.cfg.SOLVER
    size = "INPUT.LETTERBOX" if job.cfg.INPUT.LETTERBOX else "INPUT.MIN_SIZE_* and MAX_SIZE_*"
    each = solver.IMS_PER_BATCH // comm.get_world_size() // solver.ACCUMULATION
    if job.train is None or each == 1:
        return f"Out of memory. Lower {size}, or use a smaller backbone."
    factor = next(n for n in range(2, each + 1) if each % n == 0)
    return (
        f"Out of memory with {each} images at once. Set SOLVER.ACCUMULATION "
        f"{factor * solver.ACCUMULATION}, which keeps the batch and the schedule, or lower {size}. "
        "Add --resume to continue."
    )
