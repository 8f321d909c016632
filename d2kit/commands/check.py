"""`d2kit check`."""

import argparse

from ..data.levels import Levels
from ..data.survey import survey
from ..report.dataset_check import Findings
from ..report.sample_sheet import choose_sheet, draw_sheet
from ..utils.errors import UserError


def run(args: argparse.Namespace) -> int:
    """Return 2 if a problem would stop training."""
    paths = [*args.datasets, *args.data]
    if not paths:
        raise UserError("Give the dataset to check, as in `d2kit check DATA`.")
    path = choose_sheet(args.sheet, paths[0].expanduser())
    findings = Findings(survey(paths))
    levels = Levels(findings.scale.pixel_range if findings.scale else None, fallback=True)
    sheet = path if draw_sheet(findings.splits, path, levels) else None
    print(findings.as_json(sheet) if args.json else findings.as_text(sheet))
    return 2 if findings.errors else 0
