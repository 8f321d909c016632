"""Metrics as text for a terminal."""

import math

from tabulate import tabulate


def format_metrics(metrics: dict[str, dict[str, float]]) -> str:
    names = [name for name in next(iter(metrics.values())) if not name.startswith("AP-")]
    rows = [
        [task, *(None if math.isnan(values[name]) else values[name] for name in names)]
        for task, values in metrics.items()
    ]
    return tabulate(rows, ["", *names], floatfmt=".2f", missingval="-")
