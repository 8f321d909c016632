"""`d2kit score`."""

import argparse

from ..evaluation.file_scoring import score_file
from ..evaluation.summary import format_metrics
from ..utils.files import to_json


def run(args: argparse.Namespace) -> None:
    metrics = score_file(args.data, args.predictions, args.split, args.run)
    print(to_json(metrics) if args.json else format_metrics(metrics))
