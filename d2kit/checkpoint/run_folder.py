"""A run's folder: its checkpoints and records, and who may write them."""

import fcntl
import json
import re
from pathlib import Path
from typing import Any

import torch

from ..utils.errors import UserError
from ..utils.files import PARTIAL_SUFFIX, atomic_write, read_json, write_text
from .stored import read_analysis
from .weights import FORMAT_VERSION, read_checkpoint


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.final = self.path / "model_final.pth"
        self.report = self.path / "report.html"
        self.best = self.path / "model_best.pth"

    @classmethod
    def around(cls, path: str | Path) -> "RunFolder":
        """The folder of a run, given the folder itself or one of its checkpoints."""
        path = Path(path).expanduser()
        return cls(path if path.is_dir() else path.parent)

    def held_out(self) -> list[str] | None:
        """The images of the validation split, if the run had to make one."""
        file = self.path / "split.json"
        return read_json(file)["val"] if file.is_file() else None

    def analysis(self) -> dict[str, Any]:
        return read_analysis(self.path)

    def periodic(self) -> list[Path]:
        """Oldest first."""
        files = [f for f in self.path.glob("model_*.pth") if re.fullmatch(r"model_\d+", f.stem)]
        return sorted(files, key=lambda file: int(file.stem[6:]))

    def latest(self) -> Path | None:
        """The checkpoint to resume from. A finished run keeps no periodic one."""
        return next((f for f in [*self.periodic()[::-1], self.final] if f.is_file()), None)

    def best_score(self) -> float | None:
        return read_checkpoint(self.best).get("score") if self.best.is_file() else None

    def claim(self) -> None:
        """Hold the folder until :meth:`release` or the end of this process."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = open(self.path / ".lock", "w")  # noqa: SIM115
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self._lock.close()
            raise UserError(f"{self.path}: another run is using this folder") from None
        except OSError:
            pass  # Some network file systems have no locks.
        for leftover in self.path.glob(f"model_*.pth{PARTIAL_SUFFIX}"):
            leftover.unlink()

    def release(self) -> None:
        self._lock.close()

    def save(self, file: Path, checkpoint: dict[str, Any], kept: int) -> None:
        """Write a checkpoint whole, and only then prune to the last ``kept`` periodic ones."""
        try:
            with atomic_write(file) as opened:
                torch.save({"format_version": FORMAT_VERSION, **checkpoint}, opened)
        except (OSError, RuntimeError) as error:
            cause = error if isinstance(error, OSError) else error.__context__ or error
            raise UserError(
                f"{file}: cannot be written ({cause}). Earlier checkpoints are intact: "
                "free some space, and continue with --resume."
            ) from None
        for old in self.periodic() if file == self.final else self.periodic()[:-kept]:
            old.unlink()

    def rewind(self, step: int) -> None:
        """Drop the records of steps from ``step`` on, which are about to be run again."""
        metrics = self.path / "metrics.json"
        if metrics.is_file():
            lines = metrics.read_text().splitlines(keepends=True)
            kept = [x for x in lines if x.endswith("}\n") and json.loads(x)["iteration"] < step]
            write_text(metrics, "".join(kept))
