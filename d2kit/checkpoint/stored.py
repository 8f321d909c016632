"""What a run folder records, read without PyTorch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..utils.errors import UserError
from ..utils.files import read_json, read_text

ANALYSIS_FILE = Path("inference", "analysis.json")
ANALYSIS_VERSION = 1


@dataclass
class StoredRun:
    """A run that has not finished has no ``results`` or ``analysis``."""

    name: str
    config: str
    history: dict[str, dict[int, float]]  # by metric, then by step
    results: dict[str, dict[str, float | None]]  # of the first scored split, by task
    analysis: dict[str, Any]


def read_analysis(folder: Path) -> dict[str, Any]:
    analysis = read_json(folder / ANALYSIS_FILE) if (folder / ANALYSIS_FILE).is_file() else {}
    if analysis.get("format_version", 0) > ANALYSIS_VERSION:
        raise UserError(f"{folder / ANALYSIS_FILE}: was written by a newer d2kit. Upgrade d2kit.")
    return analysis


def read_run(folder: Path) -> StoredRun:
    if not (folder / "config.yaml").is_file():
        raise UserError(f"{folder}: is not a run folder, as it has no config.yaml")
    history: dict[str, dict[int, float]] = {}
    if (folder / "metrics.json").is_file():
        with open(folder / "metrics.json", encoding="utf-8") as file:
            for record in (json.loads(line) for line in file if line.endswith("}\n")):
                step = record.pop("iteration")
                for name, value in record.items():
                    history.setdefault(name, {})[step] = value
    results = read_json(folder / "results.json") if (folder / "results.json").is_file() else {}
    if results and "bbox" not in results:
        results = next(iter(results.values()))
    config = read_text(folder / "config.yaml")
    return StoredRun(folder.resolve().name, config, history, results, read_analysis(folder))
