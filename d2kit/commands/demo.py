"""`d2kit demo`: from data to pictures with the default model, and on shapes the quick ones too."""

import argparse
import itertools
from pathlib import Path
from typing import Any

from ..checkpoint.run_folder import RunFolder
from ..data.folders import Folder
from ..data.synthetic import write_shapes
from ..engine.launching import train
from ..engine.predicting import Outputs, predict
from ..inference.predictor import Predictor

# The generated shapes need far less than these configs' own sizes and schedules.
_ON_SHAPES: dict[str, dict[str, Any]] = {
    "default.yaml": {"SOLVER.MAX_ITER": 150, "INPUT.LETTERBOX": 224, "SOLVER.TUNE.BLOCKS": 0},
    "quick/diagnet_R_18.yaml": {
        "SOLVER.MAX_ITER": 150,
        "INPUT.LETTERBOX": 160,
        "MODEL.DIAGNET.GRIDS": [10, 10, 5],
    },
    "quick/apn_R_18.yaml": {"SOLVER.MAX_ITER": 250, "INPUT.LETTERBOX": 192},
}


def run(args: argparse.Namespace) -> None:
    names = itertools.chain([args.output], (Path(f"{args.output}-{n}") for n in itertools.count(2)))
    output = next(folder for folder in names if not folder.exists())
    dataset = args.data or write_shapes(output / "shapes")
    images = Folder(dataset).read(["val"])["val"].files[:8]
    configs = {"default.yaml": {}} if args.data else _ON_SHAPES

    lines = []
    for config, options in configs.items():
        folder = RunFolder(output / Path(config).stem)
        opts = [*itertools.chain(*options.items()), "OUTPUT_DIR", str(folder.path)]
        opts += [] if args.data else ["INPUT.SPAN", 1]
        results, pictures = train(config, dataset, opts), folder.path / "predictions"
        predictor = Predictor(folder.path)
        predict(predictor, images, pictures, Outputs(explained=True), folder.held_out())
        scores = ", ".join(f"{task} AP {metrics['AP']:.1f}" for task, metrics in results.items())
        lines.append(f"{folder.path.name}: {scores}. See {folder.report} and {pictures}")
    print("\n".join(lines))
