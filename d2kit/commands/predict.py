"""`d2kit predict`."""

import argparse

from ..checkpoint.run_folder import RunFolder
from ..engine.predicting import Outputs, predict
from ..inference.predictor import Predictor
from ..report.style import Style
from ..utils.errors import UserError


def run(args: argparse.Namespace) -> int:
    outputs = Outputs(
        pictures=not args.no_pictures and not args.format,
        explained=args.explain,
        style=Style(args.shapes, args.colours, args.labels),
        tables=args.csv,
        label_images=args.label_images,
        tracks=args.track,
        dataset=args.format,
    )
    if outputs.dataset and (args.explain or args.csv or args.label_images or args.track):
        raise UserError(
            "--as makes the output folder a dataset, and nothing else. "
            "For --csv, --explain, --label-images or --track, predict into another."
        )
    if outputs.style != Style() and not outputs.pictures:
        raise UserError("--shapes, --colours and --labels would have no effect without pictures")
    predictor = Predictor(args.run_dir, args.threshold, args.device, args.fp32, args.set)
    held_out = RunFolder.around(args.run_dir).held_out()
    return predict(predictor, args.inputs, args.output, outputs, held_out)
