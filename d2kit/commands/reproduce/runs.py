"""The training runs behind a table's rows, and running those that are not finished."""

import hashlib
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

from ...checkpoint.stored import StoredRun, read_run
from ...config import find_config, flatten, get_cfg, load_config, parse_opts
from ...utils.files import read_text
from .manifest import Row, Table

# These change how a run is carried out, and not which run it is.
_INCIDENTAL = (
    "DATALOADER.CACHE_GB",
    "DATALOADER.NUM_WORKERS",
    "MODEL.DEVICE",
    "SEED",
    "SOLVER.CHECKPOINT",
    "SPEED.C",
    "TEST.EVAL_PERIOD",
)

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
    def finished(self) -> bool:
        return (self.folder / "results.json").is_file()

    def stored(self) -> StoredRun:
        return read_run(self.folder)

    def failure(self) -> str:
        """The last message of an attempt that failed."""
        file = self.folder / "failure.txt"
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


def plan(table: Table, row: Row, options: Options) -> list[Run]:
    """A folder is named by what is trained: tables share runs, and never find a stale one."""
    if not row.config:
        return []
    given = parse_opts(options.opts)
    if steps := given.pop("SOLVER.MAX_ITER", None):
        # The same schedule in fewer steps: its drops of the rate move with it.
        given |= {"SOLVER.EPOCHS": 1, "SOLVER.ITER_RANGE": f"[{steps},{steps}]"}
    if options.data:
        given["DATASETS.PATH"] = str(Path(options.data).expanduser().resolve())
    opts = [str(x) for pair in (table.opts | row.opts | given).items() for x in pair]
    config = find_config(row.config, Path(table.folder))
    cfg, defaults = load_config(config, opts), flatten(get_cfg())
    chosen = [
        (k, v)
        for k, v in flatten(cfg).items()
        if v != defaults[k] and not k.startswith(_INCIDENTAL)
    ]
    name = hashlib.sha256(repr(sorted(chosen)).encode()).hexdigest()[:10]
    seeds = range(cfg.SEED, cfg.SEED + (options.seeds or table.seeds))
    return [
        Run(
            f"{row.name}, seed {seed}",
            config,
            [*opts, "SEED", str(seed)],
            cfg,
            options.output / "runs" / f"{name}-seed{seed}",
        )
        for seed in seeds
    ]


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
    (run.folder / "failure.txt").unlink(missing_ok=True)
    logger.info(f"Running {run.label}; follow it in {run.folder / 'log.txt'}")
    command = [sys.executable, "-m", "d2kit", "train", "--num-gpus", str(options.num_gpus)]
    with open(run.folder / "stderr.txt", "wb") as errors:
        return subprocess.Popen([*command, *run.arguments()], stderr=errors)


def _finish(run: Run, status: int) -> None:
    if status:
        text = (run.folder / "stderr.txt").read_text(errors="replace").strip()
        message = (
            text.rpartition("d2kit: ")[2].splitlines()[0]
            if status == 2
            else f"exit status {status}"
        )
        (run.folder / "failure.txt").write_text(message, encoding="utf-8")
        logger.warning(f"{run.label} failed: {message} (see {run.folder / 'stderr.txt'})")
