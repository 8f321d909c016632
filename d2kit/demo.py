"""`d2kit demo`: both quick configs from data to pictures."""

import itertools
from pathlib import Path

from .data.folders import Folder
from .data.synthetic import write_shapes
from .engine.launching import train
from .prediction.command import predict
from .prediction.predictor import Predictor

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


def demo(data: str | None, output: Path) -> None:
    images = Folder(data).read(["val"])["val"].files[:8] if data else []
    names = itertools.chain([output], (Path(f"{output}-{n}") for n in itertools.count(2)))
    output = next(folder for folder in names if not folder.exists())
    dataset = Path(data) if data else write_shapes(output / "shapes")
    images = images or [str(file) for file in sorted(dataset.glob("val/*.jpg"))[:8]]

    lines = []
    for name, short in _SHORT.items():
        run = output / name
        results = train(
            f"quick/{name}.yaml", dataset, ["OUTPUT_DIR", str(run), *([] if data else short)]
        )
        predict(Predictor(run), images, run / "predictions", pictures=True, explained=True)
        scores = ", ".join(
            f"{task} AP50 {metrics['AP50']:.1f}" for task, metrics in results.items()
        )
        lines.append(f"{name}: {scores}. See {run / 'report.html'} and {run / 'predictions'}")
    print("\n".join(lines))
