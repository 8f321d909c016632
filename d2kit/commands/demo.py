"""`d2kit demo`: both quick configs from data to pictures."""

import argparse
import itertools
from pathlib import Path

from ..checkpoint.run_folder import RunFolder
from ..data.folders import Folder
from ..data.synthetic import write_shapes
from ..engine.launching import train
from ..engine.predicting import predict
from ..inference.predictor import Predictor

# The generated shapes need far less than the quick configs' own sizes and schedules.
_SHORT = {
    "diagnet_R_18": [
        "SOLVER.MAX_ITER",
        150,
        "INPUT.LETTERBOX",
        160,
        "MODEL.DIAGNET.GRIDS",
        [10, 10, 5],
    ],
    "apn_R_18": ["SOLVER.MAX_ITER", 250, "INPUT.LETTERBOX", 192, "SOLVER.IMS_PER_BATCH", 4],
}


def run(args: argparse.Namespace) -> None:
    data, output = args.data, args.output
    images = Folder(data).read(["val"])["val"].files[:8] if data else []
    names = itertools.chain([output], (Path(f"{output}-{n}") for n in itertools.count(2)))
    output = next(folder for folder in names if not folder.exists())
    dataset = Path(data) if data else write_shapes(output / "shapes")
    images = images or [str(file) for file in sorted(dataset.glob("val/*.jpg"))[:8]]

    lines = []
    for name, short in _SHORT.items():
        folder = output / name
        results = train(
            f"quick/{name}.yaml", dataset, ["OUTPUT_DIR", str(folder), *([] if data else short)]
        )
        predict(Predictor(folder), images, folder / "predictions", pictures=True, explained=True)
        scores = ", ".join(
            f"{task} AP50 {metrics['AP50']:.1f}" for task, metrics in results.items()
        )
        lines.append(
            f"{name}: {scores}. See {RunFolder(folder).report} and {folder / 'predictions'}"
        )
    print("\n".join(lines))
