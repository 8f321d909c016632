"""Metrics as text for a terminal."""

import math
from collections import defaultdict

from tabulate import tabulate


def format_metrics(metrics: dict[str, dict[str, float]]) -> str:
    """A table for each set of tasks with the same figures. Those of single classes are left out."""
    tables = defaultdict(list)
    for task, values in metrics.items():
        names = tuple(name for name in values if "-" not in name)
        tables[names].append([task, *(None if math.isnan(values[n]) else values[n] for n in names)])
    return "\n\n".join(
        tabulate(rows, ["", *names], floatfmt=".2f", missingval="-")
        for names, rows in tables.items()
    )
