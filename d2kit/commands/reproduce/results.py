"""A table's figures, ours beside the paper's, as Markdown and CSV."""

import csv
import io
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from ...checkpoint.migrations import stored_plan
from ...report.stored import StoredRun
from ...utils.files import csv_text, write_text
from . import model_facts
from .manifest import Row, Table
from .runs import Run


class Figure(NamedTuple):
    row: str
    metric: str
    paper: float | None
    ours: float | None
    spread: float | None = None  # the standard deviation between seeds
    seeds: int = 0

    @property
    def difference(self) -> float | None:
        return None if self.paper is None or self.ours is None else self.ours - self.paper


@dataclass
class RowResult:
    row: Row
    runs: list[Run]

    def __post_init__(self) -> None:
        self.finished = [run for run in self.runs if run.finished]
        self.stored: list[StoredRun] = [run.stored() for run in self.finished]

    @property
    def status(self) -> str:
        if not self.runs:
            return "quoted from the paper"
        if failure := next(filter(None, (run.failure() for run in self.runs)), ""):
            return f"failed: {failure}"
        if not self.finished:
            return "interrupted" if any(run.folder.exists() for run in self.runs) else "not run"
        return f"{len(self.finished)} of {len(self.runs)} seeds"

    def values(self, metric: str) -> list[float]:
        """One for each finished seed. The task "overlapping" is the report's, of such objects."""
        task, _, name = metric.partition("/")
        found = [(run.results | run.analysis).get(task, {}).get(name) for run in self.stored]
        return [value for value in found if value is not None]

    def figure(self, metric: str) -> Figure:
        return _summary(self.row.name, metric, self.row.paper.get(metric), self.values(metric))


def _summary(row: str, metric: str, paper: float | None, values: list[float]) -> Figure:
    spread = statistics.stdev(values) if values[1:] else None
    return Figure(
        row, metric, paper, statistics.mean(values) if values else None, spread, len(values)
    )


def collect(table: Table, results: dict[str, RowResult], device: str) -> list[Figure]:
    figures = []
    for name, result in results.items():
        figures += [result.figure(metric) for metric in table.metrics]
        if versus := result.row.versus:
            base = results[versus]
            paired = [run.finished for run in result.runs] == [run.finished for run in base.runs]
            for metric in table.metrics:
                pairs = zip(result.values(metric), base.values(metric), strict=False)
                gains = [a - b for a, b in pairs if paired]
                paper = result.row.paper_gain.get(metric)
                figures.append(_summary(name, f"{metric} gain over {versus}", paper, gains))
        size = latency = None
        if result.runs:
            cfg = result.runs[0].cfg
            if result.stored:
                cfg = stored_plan(result.stored[0].config, None, name).cfg
            size = model_facts.million_parameters(cfg)
            latency = model_facts.neck_latency(cfg, device) if table.neck_latency else None
        figures.append(Figure(name, "parameters", result.row.paper.get("parameters"), size))
        if table.neck_latency:
            figures.append(Figure(name, "neck ms", result.row.paper.get("neck ms"), latency))
    if table.per_class:
        classes = {
            c: None for r in results.values() for run in r.stored for c in run.analysis["classes"]
        }
        figures += [
            r.figure(f"{table.per_class}/AP-{c}") for c in classes for r in results.values()
        ]
    return figures


def write_csv(
    path: Path, figures: list[Figure], results: dict[str, RowResult], setting: str
) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        ["row", "metric", "paper", "ours", "difference", "spread", "seeds", "status", "setting"]
    )
    for f in figures:
        numbers = [
            None if v is None else round(v, 3) for v in (f.paper, f.ours, f.difference, f.spread)
        ]
        texts = [csv_text(x) for x in (f.row, f.metric, results[f.row].status, setting)]
        writer.writerow([*texts[:2], *numbers, f.seeds, *texts[2:]])
    write_text(path, text.getvalue())


def escape(text: str) -> str:
    return re.sub(r"([\\`*|<\[\]&])", r"\\\1", " ".join(text.split()))


def markdown(table: Table, figures: list[Figure], results: dict[str, RowResult]) -> str:
    """One table of scores, one of gains, one of sizes and, if asked, one by class."""
    found = {(f.row, f.metric): f for f in figures}
    scores = [
        ([name, r.status], [found[name, m] for m in table.metrics]) for name, r in results.items()
    ]
    gains = [
        (
            [name, r.row.versus],
            [found[name, f"{m} gain over {r.row.versus}"] for m in table.metrics],
        )
        for name, r in results.items()
        if r.row.versus
    ]
    facts = ["parameters", "neck ms"] if table.neck_latency else ["parameters"]
    sizes = [([name], [found[name, fact] for fact in facts]) for name in results]
    classes = dict.fromkeys(f.metric for f in figures if "/AP-" in f.metric)
    by_class = [([m.partition("/AP-")[2]], [found[name, m] for name in results]) for m in classes]
    sections = {
        "Scores": _grid(["row", "status"], table.metrics, scores),
        "Gains": _grid(["row", "over"], table.metrics, gains),
        "Models (parameters in millions)": _grid(["row"], facts, sizes),
        f"{table.per_class} AP by class": _grid(["class"], list(results), by_class),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items() if text)


def _grid(
    labels: list[str], columns: list[str], lines: list[tuple[list[str], list[Figure]]]
) -> str:
    if not lines:
        return ""
    quoted = [any(line[i].paper is not None for _, line in lines) for i in range(len(columns))]
    headers, cells = list(labels), [list(map(escape, texts)) for texts, _ in lines]
    for i, column in enumerate(map(escape, columns)):
        headers += [f"{column}: paper", "ours", "difference"] if quoted[i] else [f"{column}: ours"]
        for row, (_, line) in zip(cells, lines, strict=True):
            f = line[i]
            ours = _number(f.ours) + (f" ± {f.spread:.1f}" if f.spread is not None else "")
            row += [_number(f.paper), ours, _number(f.difference, "+")] if quoted[i] else [ours]
    return tabulate(cells, headers, "github", disable_numparse=True)


def _number(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}.1f}"
