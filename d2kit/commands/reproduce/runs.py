"""The training runs behind a table's rows, and running those that are not finished."""

import logging
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ...checkpoint.run_folder import RunFolder
from ...config import Settings, find_config, load_settings, parse_opts
from ...report.stored import StoredRun, read_run
from ...utils.errors import UserError
from ...utils.files import read_text
from .finding import RunFinder, unused_by
from .manifest import Row, Table

logger = logging.getLogger(__name__)


@dataclass
class Options:
    output: Path
    data: str | None = None
    opts: Sequence[Any] = ()
    seeds: int | None = None
    jobs: int = 1
    num_gpus: int = 1


@dataclass
class Run:
    """One seed of one row."""

    label: str
    config: Path
    opts: list[str]
    cfg: CfgNode
    folder: Path

    @property
    def files(self) -> RunFolder:
        return RunFolder(self.folder)

    @property
    def finished(self) -> bool:
        return self.files.results.is_file()

    def stored(self) -> StoredRun:
        return read_run(self.folder)

    def failure(self) -> str:
        """The last message of an attempt that failed."""
        file = self.files.failure
        return read_text(file) if file.is_file() and not self.finished else ""

    def arguments(self) -> list[str]:
        return [
            "--config-file",
            str(self.config),
            "--resume",
            *self.opts,
            "OUTPUT_DIR",
            str(self.folder),
        ]

    def submission(self, dataset: str) -> "Run":
        """The run that predicts an unlabelled dataset, or the data's test split, with this one."""
        key = (
            ["DATASETS.TEST_SPLITS", "test"]
            if self.cfg.DATASETS.PATH
            else ["DATASETS.TEST", dataset]
        )
        opts = ["--eval-only", *self.opts, *key, "MODEL.WEIGHTS", str(self.folder)]
        return Run(
            f"{self.label}, submission", self.config, opts, self.cfg, self.folder / "submission"
        )


def row_options(table: Table, row: Row, options: Options) -> dict[str, Any]:
    given = parse_opts(options.opts)
    if steps := given.pop("SOLVER.MAX_ITER", None):
        # The same schedule in fewer steps: its drops of the rate move with it.
        given |= {"SOLVER.EPOCHS": 1, "SOLVER.ITER_RANGE": f"[{steps},{steps}]"}
    values = table.opts | row.opts | given
    if options.data:
        values = {k: v for k, v in values.items() if k not in ("DATASETS.TRAIN", "DATASETS.TEST")}
        values["DATASETS.PATH"] = str(Path(options.data).expanduser().resolve())
    return values


def row_settings(table: Table, row: Row, values: dict[str, Any]) -> Settings:
    return load_settings(find_config(row.config, Path(table.folder)), _pairs(values))


def _pairs(values: dict[str, Any]) -> list[str]:
    return [str(x) for pair in values.items() for x in pair]


def plan(table: Table, options: Options, strict: bool = True) -> dict[str, list[Run]]:
    """Each row's runs. An option for all rows goes to those on which it has an effect.

    Args:
        strict: refuse an option that has none on any row.
    """
    finder, planned, everywhere_unused = RunFinder(options.output / "runs"), {}, None
    for row in table.rows:
        planned[row.name] = runs = list[Run]()
        if not row.config:
            continue
        values = row_options(table, row, options)
        settings = row_settings(table, row, values)
        unused = unused_by(settings)
        idle = {key for key in unused & values.keys() if settings.has_new_value(key)}
        everywhere_unused = idle if everywhere_unused is None else everywhere_unused & idle
        if own := sorted(idle & row.opts.keys()):
            raise UserError(f"{table.name}: {own[0]} would have no effect on the row {row.name}")
        values = {key: value for key, value in values.items() if key not in idle}
        first = settings.config().SEED
        for seed in range(first, first + (options.seeds or table.seeds)):
            settings = row_settings(table, row, values | {"SEED": seed})
            config = find_config(row.config, Path(table.folder))
            opts, folder = _pairs(values | {"SEED": seed}), finder.folder(settings, unused)
            runs.append(Run(f"{row.name}, seed {seed}", config, opts, settings.config(), folder))
    if everywhere_unused and strict:
        raise UserError(f"{min(everywhere_unused)} would have no effect on any row of {table.name}")
    return planned


def execute(runs: Sequence[Run], options: Options) -> None:
    """Train or resume each unfinished run in a process of its own. A signal stops them all."""
    waiting = deque({run.folder: run for run in runs if not run.finished}.values())
    active: dict[subprocess.Popen, Run] = {}
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while waiting or active:
            if waiting and len(active) < options.jobs:
                run = waiting.popleft()
                active[_start(run, options)] = run
                continue
            time.sleep(0.2)
            for process in [p for p in active if p.poll() is not None]:
                _finish(active.pop(process), process.returncode)
    finally:
        for process in active:
            process.terminate()  # It saves first.
        for process in active:
            process.wait()
        signal.signal(signal.SIGTERM, previous)


def _start(run: Run, options: Options) -> subprocess.Popen:
    run.folder.mkdir(parents=True, exist_ok=True)
    run.files.failure.unlink(missing_ok=True)
    logger.info(f"Running {run.label}; follow it in {run.files.log}")
    command = [sys.executable, "-m", "d2kit", "train", "--num-gpus", str(options.num_gpus)]
    with open(run.files.stderr, "wb") as errors:
        return subprocess.Popen([*command, *run.arguments()], stderr=errors)


def _finish(run: Run, status: int) -> None:
    if status:
        text = run.files.stderr.read_text(errors="replace").strip()
        message = (
            text.rpartition("d2kit: ")[2].splitlines()[0]
            if status == 2
            else f"exit status {status}"
        )
        run.files.failure.write_text(message, encoding="utf-8")
        logger.warning(f"{run.label} failed: {message} (see {run.files.stderr})")
