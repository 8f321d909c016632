"""`d2kit score`: any COCO results file against a dataset."""

import argparse
import logging
from pathlib import Path

from ..data.cleaning import clean
from ..data.folders import Folder
from ..data.records import Split
from ..evaluation.results_file import read_results
from ..evaluation.scoring import announce_limit, score
from ..evaluation.summary import format_metrics
from ..utils.errors import UserError
from ..utils.files import to_json

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> None:
    metrics = score_file(args.data, args.predictions, args.split)
    print(to_json(metrics) if args.json else format_metrics(metrics))


def score_file(data: Path, predictions: Path, name: str = "val") -> dict[str, dict[str, float]]:
    """AP and AR for each task that the results hold."""
    split = _truth(data, name)
    results = read_results(predictions, split)
    limit = announce_limit(split)
    tasks = {"bbox": [r for r in results if "bbox" in r]}
    if masks := [r for r in results if "segmentation" in r]:
        if not split.has_masks and not tasks["bbox"]:
            raise UserError(f"{predictions} holds only masks, but {data} has none")
        if not tasks["bbox"]:
            del tasks["bbox"]
        if split.has_masks:
            tasks["segm"] = masks
    scores = {task: score(split, rows, task, limit) for task, rows in tasks.items()}
    return {task: s.average_precision() | s.average_recall() for task, s in scores.items()}


def _truth(data: Path, name: str) -> Split:
    folder = Folder(data)
    if data.is_file() and folder.format == "COCO":
        split = clean(folder.readers["train"](), with_images=False)
    elif (found := folder.read([name], with_images=folder.format != "COCO").get(name)) is not None:
        split = found
    else:
        raise UserError(f"{data}: has no {name} split, only {list(folder.readers)}")
    split.raise_errors()
    if not split.labelled or not len(split):
        raise UserError(f"{data}: has no labels to score against")
    if split.problems:
        logger.warning(f"{len(split.problems)} records were repaired, first {split.problems[0]}")
    return split
