"""The list of tables, with the data that each needs and what it costs."""

import math

from detectron2.config import CfgNode
from tabulate import tabulate

from ...config import with_values
from ...data import catalog
from ...engine.schedule import Schedule
from .manifest import Table, load_table, packaged_tables
from .runs import row_settings

# Images a second in training on one H100, as measured in docs/speed.md.
_RCNN_AT_BATCH_16, _RCNN_AT_BATCH_2, _DIAGNET = 16 / 0.078, 2 / 0.0144, 899

_FOOTNOTE = (
    "GPU hours are estimates for one H100, without scoring. Each run is taken at the nearest\n"
    f"measured speed: {_RCNN_AT_BATCH_16:.0f} images/s for Mask R-CNN R50 at batch 16, "
    f"{_RCNN_AT_BATCH_2:.0f} at batch 2, and {_DIAGNET} for DiagNet.\n"
    "Tables share runs, so together they cost less."
)


def list_tables() -> str:
    lines = []
    for table in (load_table(str(file)) for file in packaged_tables()):
        rows = [row for row in table.rows if row.config]
        configs = [row_settings(table, r, table.opts | r.opts).config() for r in rows]
        data, runs = _data(table, configs[0]), table.seeds * len(rows)
        steps = [table.seeds * _steps(table, cfg) for cfg in configs]
        hours = round(sum(map(_gpu_hours, configs, steps))) if table.full_scale else None
        lines.append([table.name, table.title, data, runs, sum(steps), hours])
    headers = ["table", "what", "data", "runs", "steps", "GPU hours"]
    widths = [None, 30, 24, None, None, None]
    return f"{tabulate(lines, headers, intfmt=',', maxcolwidths=widths)}\n\n{_FOOTNOTE}"


def _data(table: Table, cfg: CfgNode) -> str:
    """The datasets' names, and how to get them."""
    names = [name for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST, table.submission) if name]
    remedies = dict.fromkeys(map(catalog.how_to_get, names))
    return f"{', '.join(names)}: {', '.join(remedies)}" if names else "give --data"


def _steps(table: Table, cfg: CfgNode) -> int:
    epoch = math.ceil(table.train_images / cfg.SOLVER.IMS_PER_BATCH)
    return Schedule(with_values(cfg, {"MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS": epoch}), epoch).max_iter


def _gpu_hours(cfg: CfgNode, steps: int) -> float:
    """An estimate for a row of a full-scale table. Of those, only DiagNet's have a letterbox."""
    batch = cfg.SOLVER.IMS_PER_BATCH
    rcnn_speed = _RCNN_AT_BATCH_16 if batch >= 16 else _RCNN_AT_BATCH_2
    speed = _DIAGNET if cfg.INPUT.LETTERBOX else rcnn_speed
    return steps * batch / speed / 3600
