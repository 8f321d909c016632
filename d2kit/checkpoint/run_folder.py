"""A run's folder: the names of its files, who may write them, and reading them without PyTorch."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..utils.errors import UserError
from ..utils.files import (
    PARTIAL_SUFFIX,
    atomic_write,
    locked,
    read_json,
    read_text,
    to_json,
    write_text,
)

# The versions of plan.json, of inference/analysis.json, and of the list of what d2kit wrote.
PLAN_VERSION = ANALYSIS_VERSION = _OWNED_VERSION = 1
_CHECKPOINTS = "model_*.pth"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.final = self.path / "model_final.pth"
        self.best = self.path / "model_best.pth"
        self.config = self.path / "config.yaml"
        self.log = self.path / "log.txt"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self.inference = self.path / "inference"
        self.metrics = self.path / "metrics.json"
        self.stderr = self.path / "stderr.txt"
        self.failure = self.path / "failure.txt"
        self._plan = self.path / "plan.json"
        self._split = self.path / "split.json"
        self._analysis = self.inference / "analysis.json"
        self._owned = self.path / ".d2kit-run"

    @classmethod
    def around(cls, path: str | Path) -> "RunFolder":
        """The folder of a run, given the folder itself or one of its files."""
        path = Path(path).expanduser()
        return cls(path if path.is_dir() else path.parent)

    def beside(self, name: str) -> "RunFolder":
        """The folder for a scoring that is not the run's own."""
        return RunFolder(self.path / "scores" / name)

    # Checkpoints

    def periodic(self) -> list[Path]:
        """Oldest first."""
        files = [f for f in self.path.glob(_CHECKPOINTS) if re.fullmatch(r"model_\d+", f.stem)]
        return sorted(files, key=lambda file: int(file.stem.removeprefix("model_")))

    def at_step(self, step: int) -> Path:
        return self.path / f"model_{step:07d}.pth"

    def has_checkpoints(self) -> bool:
        return any(self.path.glob(_CHECKPOINTS))

    def latest(self) -> Path | None:
        """The checkpoint to resume from. A finished run keeps no periodic one."""
        return next((f for f in [*self.periodic()[::-1], self.final] if f.is_file()), None)

    def weights(self) -> Path | None:
        """The checkpoint that the folder stands for in scoring, predicting and fine-tuning."""
        return self.latest() or (self.best if self.best.is_file() else None)

    def save(self, file: Path, write: Callable[[IO[bytes]], None], kept: int) -> None:
        """Write a checkpoint whole, and only then prune to the last ``kept`` periodic ones."""
        try:
            with atomic_write(file) as opened:
                write(opened)
        except (OSError, RuntimeError) as error:
            cause = error if isinstance(error, OSError) else error.__context__ or error
            raise UserError(
                f"{file}: cannot be written ({cause}). Earlier checkpoints are intact: "
                "free some space, and continue with --resume."
            ) from None
        for old in self.periodic() if file == self.final else self.periodic()[:-kept]:
            old.unlink()

    # Ownership

    def foreign_files(self) -> list[Path]:
        """What a run would write over here, though d2kit did not write it."""
        owned = self._owned_names()
        return [file for file in self._records() if file.exists() and file.name not in owned]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one run. Refuse it if it is in use, or has files in the way."""
        if foreign := self.foreign_files():
            raise UserError(
                f"{foreign[0]} would be replaced, and d2kit did not write it. "
                "Set another OUTPUT_DIR, or move the file."
            )
        with locked(self.path, "another run is using this folder"):
            self._own(self.log)
            for leftover in self.path.glob(f"model_*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield

    def _records(self) -> list[Path]:
        texts = [self.config, self.results, self.report, self.metrics, self.log]
        return [*texts, self._plan, self._split, self.inference]

    def _owned_names(self) -> set[str]:
        if self._owned.is_file():
            return set(_read_versioned(self._owned, _OWNED_VERSION)["files"])
        if self._is_unlisted_run():
            return {file.name for file in self._records() if file.exists()}
        return set()

    def _is_unlisted_run(self) -> bool:
        """Whether d2kit 0.1 wrote this folder, or it was copied without its hidden files."""
        if (self.path / ".lock").is_file() and self.log.is_file():
            return True
        has_outputs = self.has_checkpoints() or self._analysis.is_file()
        return has_outputs and self.config.is_file() and b"\nSPEED:" in self.config.read_bytes()

    def _own(self, *files: Path) -> None:
        names = sorted(self._owned_names() | {file.name for file in files})
        write_text(self._owned, to_json({"format_version": _OWNED_VERSION, "files": names}))

    # Records

    def begin(self, config: str, plan: dict[str, Any], held_out: list[str] | None) -> None:
        """Record what is about to be trained or scored. Earlier results no longer hold."""
        self._own(*self._records())
        write_text(self.config, config)
        self.write_plan(plan)
        if held_out is not None:
            write_text(self._split, to_json({"val": held_out}))
        self.results.unlink(missing_ok=True)

    def write_plan(self, plan: dict[str, Any]) -> None:
        self._own(self._plan)
        write_text(self._plan, to_json({"format_version": PLAN_VERSION, **plan}))

    def write_results(self, results: dict[str, Any]) -> None:
        self._own(self.results, self.report, self.inference)
        write_text(self.results, to_json(results))

    def write_analysis(self, analysis: dict[str, Any]) -> None:
        write_text(self._analysis, to_json({"format_version": ANALYSIS_VERSION, **analysis}))

    def add_metrics(self, step: int, values: dict[str, float]) -> None:
        with open(self.metrics, "a", encoding="utf-8") as file:
            print(json.dumps({**values, "iteration": step}, sort_keys=True), file=file)

    def rewind(self, step: int) -> None:
        """Drop the metrics of steps from ``step`` on, which are about to be run again."""
        kept = [record for record in self.metric_records() if record["iteration"] < step]
        write_text(self.metrics, "".join(json.dumps(record) + "\n" for record in kept))

    def metric_records(self) -> list[dict[str, Any]]:
        """A kill may have cut the last line short."""
        if not self.metrics.is_file():
            return []
        with open(self.metrics, encoding="utf-8") as file:
            return [json.loads(line) for line in file if line.endswith("}\n")]

    def held_out(self) -> list[str] | None:
        """The images of the validation split, if the run had to make one."""
        return read_json(self._split)["val"] if self._split.is_file() else None

    def analysis(self) -> dict[str, Any]:
        return _read_versioned(self._analysis, ANALYSIS_VERSION)

    def plan(self) -> dict[str, Any]:
        return _read_versioned(self._plan, PLAN_VERSION)

    def config_text(self) -> str:
        if not self.config.is_file():
            raise UserError(f"{self.path}: is not a run folder, as it has no {self.config.name}")
        return read_text(self.config)


def _read_versioned(file: Path, version: int) -> dict[str, Any]:
    record = read_json(file) if file.is_file() else {}
    if record.get("format_version", 0) > version:
        raise UserError(f"{file}: was written by a newer d2kit. Upgrade d2kit.")
    return record
