"""Charts as PNG. Labels are drawn as plain text, whatever they hold."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .lettering import families, legible

_MAX_LEGEND = 20


@contextmanager
def _chart(output: io.BytesIO, texts: Iterable[str], height: float = 3.4) -> Iterator[Axes]:
    """Axes that have the fonts for ``texts``, and are saved at the end."""
    fonts = families("".join(texts))
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "font.family": fonts}):
        figure = Figure((6.4, height), dpi=110, layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        yield axes
        figure.savefig(output, format="png")


def lines(
    series: Mapping[str, tuple[Iterable, Iterable]],
    x_label: str,
    y_label: str,
    marked_x: float | None = None,
) -> bytes:
    labels = [legible(name, 32) for name in series]
    with _chart(output := io.BytesIO(), labels) as axes:
        if len(series) > 10:
            axes.set_prop_cycle(color=[matplotlib.colormaps["tab20"](i) for i in range(20)])
        handles = []
        for x, y in series.values():
            xs, ys = list(x), np.array(list(y), float)
            handles += axes.plot(
                xs, ys, linewidth=1.3, marker="o" if len(xs) < 15 else "", markersize=3
            )
        if marked_x is not None:
            axes.axvline(marked_x, color="grey", linestyle="--", linewidth=1)
        axes.set(xlabel=x_label, ylabel=y_label)
        if 0 < len(series) <= _MAX_LEGEND:
            axes.legend(
                handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=7
            )
    return output.getvalue()


def bars(names: list[str], series: Mapping[str, list[float | None]], label: str) -> bytes:
    """A group of bars for each of ``names``; None leaves a gap."""
    names, labels = [legible(name, 60) for name in names], [legible(name) for name in series]
    with _chart(output := io.BytesIO(), names + labels, 1.2 + 0.4 * len(names)) as axes:
        thickness = 0.8 / len(series)
        for i, (name, values) in enumerate(zip(labels, series.values(), strict=True)):
            at = np.arange(len(names)) + (i + 0.5) * thickness - 0.4
            axes.barh(at, np.array(values, float), thickness, label=name)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return output.getvalue()


def counts(pairs: list[list[int]], x_label: str, y_label: str) -> bytes:
    """Pairs of whole numbers, and the line on which both are equal."""
    with _chart(output := io.BytesIO(), []) as axes:
        axes.plot(*np.transpose(pairs), "o", markersize=4, alpha=0.6)
        ends = [np.min(pairs) - 1, np.max(pairs) + 1]
        axes.plot(ends, ends, color="grey", linestyle="--", linewidth=1)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return output.getvalue()
