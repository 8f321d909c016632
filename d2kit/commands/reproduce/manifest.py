"""What a table is made of. docs/reproduce.md describes the format."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from ...config import packaged_configs
from ...config.loading import read_yaml
from ...utils.errors import UserError, nearest
from ...utils.files import read_text


class Row(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    config: str = ""  # A row without one is only quoted from the paper.
    opts: dict[str, Any] = {}
    paper: dict[str, float] = {}  # by metric; "parameters" is in millions
    versus: str = ""  # the row that this one's gain is taken over
    paper_gain: dict[str, float] = {}
    x: float | None = None  # its place in a sweep


class Table(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    metrics: list[str]  # such as "bbox/AP50"; the first is plotted
    rows: list[Row]
    note: str = ""
    opts: dict[str, Any] = {}
    seeds: int = 1
    train_images: int = 0  # to state the cost of schedules that count epochs
    full_scale: bool = False  # a paper's own table, whose GPU hours are estimated
    per_class: str = ""  # a task whose AP is also listed by class
    neck_latency: bool = False
    submission: str = ""  # an unlabelled dataset to predict
    sweep: str = ""  # the name of the rows' x
    figures: list[Literal["ap_by_iou", "losses", "diagonal_maps"]] = []
    side_by_side: list[str] = []  # rows whose detections are drawn next to each other
    name: str = ""
    folder: str = ""


def packaged_tables() -> list[Path]:
    return sorted((packaged_configs() / "tables").glob("*.yaml"), key=lambda file: file.stem)


def _find(name: str, relative_to: Path) -> Path:
    known = {file.stem: file for file in packaged_tables()}
    if (relative_to / name).is_file():
        return relative_to / name
    if name not in known:
        raise UserError(
            f"There is no table {name}.{nearest(name, known)} See `d2kit reproduce --list`."
        )
    return known[name]


def load_table(name: str) -> Table:
    """A packaged table by name, or a manifest by its path."""
    file = _find(name, Path())
    values = read_yaml(read_text(file), file)
    if "extends" in values:
        base = _find(str(values.pop("extends")), file.parent)
        values = read_yaml(read_text(base), base) | values
    try:
        table = msgspec.convert(values | {"name": file.stem, "folder": str(file.parent)}, Table)
    except msgspec.ValidationError as error:
        raise UserError(f"{file}: {error}") from None
    names = [row.name for row in table.rows]
    if len(set(names)) < len(names) or not table.metrics:
        raise UserError(f"{file}: needs at least one metric, and a name of its own for each row")
    for used in [*filter(None, (row.versus for row in table.rows)), *table.side_by_side]:
        if used not in names:
            raise UserError(f"{file}: there is no row {used}.{nearest(used, names)}")
    return table
