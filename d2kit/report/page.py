"""report.html, for one run or comparing several."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import yaml

from ..utils.files import check_replaceable, write_text
from . import gallery, plots, tables
from .lettering import shortened
from .stored import StoredRun, read_run

# The end of the first rule of style in every report that any release has written.
_MARK = b"color: #1c2330; background: #fff; max-width: 1180px; margin: 2em auto; padding: 0 1em; }"


def write_report(folders: Sequence[Path], output: Path) -> None:
    check_replaceable(output, _MARK, command="report")
    runs = [read_run(folder) for folder in folders]
    if len({run.name for run in runs}) < len(runs):
        for run, folder in zip(runs, folders, strict=True):
            run.name = str(folder)
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["png"] = lambda data: base64.b64encode(data).decode()
    environment.filters["figure"] = lambda value: "–" if value is None else f"{value:.1f}"
    environment.filters["percent"] = lambda value: "–" if value is None else f"{100 * value:.1f}"
    environment.filters["count"] = "{:,}".format
    environment.filters["shortened"] = shortened
    page = environment.get_template("report.html.jinja").render(
        runs=runs,
        columns=[(run, task) for run in runs for task in run.results],
        metrics=_figures(runs),
        classes=list(dict.fromkeys(c for run in runs for c in run.analysis.get("classes", []))),
        charts=_charts(runs),
        differences=_differences(runs),
        precision_chart=_precision_chart,
        threshold_chart=_threshold_chart,
        count_chart=_count_chart,
        tables=tables,
        gallery_bytes=gallery.MAX_BYTES // len(runs),
        colours={verdict.name.lower(): colour for verdict, colour in gallery.COLOURS.items()},
    )
    write_text(output, page)


def _figures(runs: list[StoredRun]) -> list[str]:
    """The names of the scores, without those of single classes."""
    names = (name for run in runs for scores in run.results.values() for name in scores)
    return [name for name in dict.fromkeys(names) if "-" not in name]


def _charts(runs: list[StoredRun]) -> dict[str, bytes]:
    def curves(names: Sequence[str]) -> dict[str, tuple[Any, Any]]:
        return {
            f"{run.name}: {name}" if len(runs) > 1 else name: (points.keys(), points.values())
            for run in runs
            for name in names
            if (points := run.history.get(name))
        }

    terms = [name for name in runs[0].history if name.startswith("loss_")] if len(runs) == 1 else []
    losses = curves(["total_loss", *terms])
    scores = curves(["bbox/AP", "bbox/AP50", "segm/AP", "segm/AP50", "keypoints/AP"])
    charts = {"Loss": (losses, "loss"), "AP during training": (scores, "AP")}
    return {
        title: plots.lines(series, "step", y) for title, (series, y) in charts.items() if series
    }


def _precision_chart(run: StoredRun) -> bytes:
    """The curves of the 19 most frequent classes, and the mean of all."""
    table, recall = np.array(run.analysis["precision"]), np.linspace(0, 1, 101)
    present = np.flatnonzero(table[:, 0] >= 0)
    frequent = sorted(present, key=lambda i: -run.analysis["objects"][i])[:19]
    series = {run.analysis["classes"][i]: (recall, table[i]) for i in frequent}
    mean = {"mean of all classes": (recall, table[present].mean(0))} if len(present) > 1 else {}
    return plots.lines(mean | series, "recall", "precision at IoU 0.5")


def _threshold_chart(run: StoredRun) -> bytes:
    curves = run.analysis["curves"]
    series = {
        name: (curves["score"], np.multiply(curves[name.lower()], 100))
        for name in ("precision", "recall", "F1")
    }
    return plots.lines(series, "score threshold", "%", run.analysis["threshold"]["score"])


def _count_chart(run: StoredRun) -> bytes:
    return plots.counts(run.analysis["counts"]["pairs"], "objects in an image", "detections")


def _differences(runs: list[StoredRun]) -> dict[str, list[Any]]:
    """The config keys whose values differ between the runs."""

    def compare(nodes: list[Any], prefix: str) -> dict[str, list[Any]]:
        if not all(isinstance(node, dict) for node in nodes):
            return {prefix[1:]: nodes} if any(node != nodes[0] for node in nodes) else {}
        found: dict[str, list[Any]] = {}
        for key in dict.fromkeys(key for node in nodes for key in node):
            found |= compare([node.get(key) for node in nodes], f"{prefix}.{key}")
        return found

    return compare([yaml.load(run.config, yaml.BaseLoader) for run in runs], "") if runs[1:] else {}
