"""What a report or a table shows of a run, read without PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..checkpoint.run_folder import RunFolder
from ..utils.files import read_json


@dataclass
class StoredRun:
    """A run that has not finished has no ``results`` or ``analysis``."""

    name: str
    config: str
    changes: list[dict[str, Any]]  # what its plan chose
    history: dict[str, dict[int, float]]  # by metric, then by step
    results: dict[str, dict[str, float | None]]  # of the first scored split, by task
    analysis: dict[str, Any]


def read_run(path: Path) -> StoredRun:
    folder = RunFolder(path)
    config = folder.config_text()
    history: dict[str, dict[int, float]] = {}
    for record in folder.metric_records():
        step = record.pop("iteration")
        for name, value in record.items():
            history.setdefault(name, {})[step] = value
    results = read_json(folder.results) if folder.results.is_file() else {}
    first: dict[str, Any] = next(iter(results.values()), {})
    if any(isinstance(scores, dict) for scores in first.values()):  # They are by split.
        results = first
    changes = folder.plan().get("changes", [])
    analysis = folder.analysis() if results else {}
    return StoredRun(path.resolve().name, config, changes, history, results, analysis)
