"""The rows of the report's tables, from a stored analysis.

The page has no script. It is sorted by its style sheet, from each row's "ranks": its place in
each of the orders that are offered.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import gallery
from .stored import StoredRun

Row = dict[str, Any]

_MAX_CONFUSION_CLASSES = 30


def classes(run: StoredRun) -> list[Row]:
    """At the best threshold. A rate of nothing is None."""
    matrix, names = np.array(run.analysis["confusion"]), run.analysis["classes"]
    # Release 0.1 stored no counts.
    count_errors = run.analysis.get("counts", {}).get("by_class", [None] * len(names))
    rows = []
    for i, name in enumerate(names):
        objects, detections, correct = matrix[i].sum(), matrix[:, i].sum(), matrix[i, i]
        rows.append(
            {
                "name": name,
                "objects": objects,
                "detections": detections,
                "correct": correct,
                "precision": correct / detections if detections else None,
                "recall": correct / objects if objects else None,
                "f1": 2 * correct / (objects + detections) if objects + detections else None,
                "count_error": count_errors[i],
            }
        )

    def by(column: str, sign: int) -> Callable[[Row], float]:
        return lambda row: np.inf if row[column] is None else sign * row[column]

    orders = [by(column, -1) for column in ("objects", "detections", "correct")]
    orders += [by(column, 1) for column in ("precision", "recall", "f1")]
    return _ranked(rows, [_by_name("name"), *orders, by("count_error", -1)])


def pictures(run: StoredRun, size: int) -> dict[str, Any]:
    """The gallery's orders, and its rows that fit into ``size`` bytes beside the worst images."""
    taken = sum(len(pair["truth"]) + len(pair["prediction"]) for pair in run.analysis["worst"])
    size = max(size - taken, size // 4)
    orders = gallery.ORDERS | {"file name": _by_name("file")}
    rows = sorted(gallery.within(run.analysis["gallery"]["images"], size), key=orders["all errors"])
    return {"orders": list(orders), "rows": _ranked(rows, orders.values())}


def confusion(run: StoredRun) -> dict[str, Any]:
    """The matrix for the classes with the most errors, each cell with its share of its row."""
    matrix, names = np.array(run.analysis["confusion"]), [*run.analysis["classes"], "background"]
    errors = (matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal())[:-1]
    chosen = [*sorted(np.argsort(-errors, kind="stable")[:_MAX_CONFUSION_CLASSES]), len(names) - 1]
    rows = [
        [(matrix[i, j], matrix[i, j] / max(matrix[i].sum(), 1)) for j in chosen] for i in chosen
    ]
    return {"names": [names[i] for i in chosen], "rows": rows, "cut": len(chosen) < len(names)}


def _by_name(column: str) -> Callable[[Row], str]:
    return lambda row: row[column].casefold()


def _ranked(rows: list[Row], orders: Iterable[Callable[[Row], Any]]) -> list[Row]:
    ranked = [{**row, "ranks": []} for row in rows]
    for key in orders:
        for place, row in enumerate(sorted(ranked, key=key)):
            row["ranks"].append(place)
    return ranked
