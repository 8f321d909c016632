"""`d2kit predict`."""

import argparse

from ..checkpoint.run_folder import RunFolder
from ..engine.predicting import predict
from ..inference.predictor import Predictor


def run(args: argparse.Namespace) -> int:
    predictor = Predictor(args.run_dir, args.threshold, args.device, args.fp32, args.set)
    held_out = RunFolder.around(args.run_dir).held_out()
    pictures = not args.no_pictures
    return predict(predictor, args.inputs, args.output, pictures, args.explain, held_out)
