"""`d2kit check`."""

import argparse

from ..data.folders import Folder
from ..report.dataset_check import check_dataset
from ..report.sample_sheet import choose_sheet, draw_sheet


def run(args: argparse.Namespace) -> int:
    """Return 2 if a problem would stop training."""
    folder = Folder(args.data)
    path = choose_sheet(args.sheet, folder.path)
    findings = check_dataset(folder)
    sheet = path if draw_sheet(findings.splits, path) else None
    print(findings.as_json(sheet) if args.json else findings.as_text(sheet))
    return 2 if findings.errors else 0
