"""`d2kit audit`."""

import argparse
import logging

from tabulate import tabulate

from ..checkpoint.run_folder import RunFolder
from ..data.survey import survey
from ..engine.auditing import unseen_detections
from ..inference.predictor import Predictor
from ..report.audit import find_errors
from ..report.audit_page import MARK, write_page
from ..utils.errors import UserError
from ..utils.files import check_replaceable, to_json, valid_text

_LISTED = 20

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    predictor, folder = Predictor(args.run_dir, device=args.device), RunFolder.around(args.run_dir)
    page = args.output or folder.path / "audit.html"
    check_replaceable(page, MARK, command="audit")
    found = survey(args.data, None, folder.held_out())
    found.announce()
    splits = {
        name: split.with_classes(predictor.classes)
        for name, split in found.splits.items()
        if split.labelled and len(split)
    }
    if not splits:
        raise UserError(f"{args.data[0]}: has no labels to audit")
    detections = unseen_detections(predictor, splits)
    findings = [
        f for name, split in splits.items() for f in find_errors(name, split, detections[name])
    ]
    findings.sort(key=lambda finding: -finding.score)
    write_page(page, findings, splits, predictor.detector.levels)
    logger.info(f"{len(findings):,} findings. See {page}")

    rows = [finding.as_json(splits[finding.split]) for finding in findings]
    if args.json:
        print(to_json({"findings": rows, "page": str(page)}))
    else:
        columns = ("score", "kind", "class", "file", "bbox")
        table = [[row[name] for name in columns] for row in rows[:_LISTED]]
        print(valid_text(tabulate(table, columns, disable_numparse=True)))
