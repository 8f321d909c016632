"""What each output of `d2kit predict` adds to the processor time of prediction.

    python -m benchmarks.outputs RUN IMAGES COUNT

The model is timed on IMAGES. The jobs then run on COUNT links to them, with the model's answers
played back, so that a difference of a few per cent is not lost in its noise.
"""

import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from d2kit import Predictor
from d2kit.data.images import list_files, read_image
from d2kit.engine.predicting import Outputs, predict
from d2kit.inference.detector import Detector
from d2kit.utils.process import tune_process

_PLAIN = Outputs(pictures=False)
_OUTPUTS = {
    "json": _PLAIN,
    "csv": replace(_PLAIN, tables=True),
    "label images": replace(_PLAIN, label_images=True),
    "pictures": Outputs(),
    **{name: replace(_PLAIN, dataset=name) for name in ("coco", "yolo", "voc")},
}


def main(run: str, folder: str, count: str) -> None:
    tune_process()
    predictor, files = Predictor(run), list_files(Path(folder))
    inputs = predictor.detector.preprocess([read_image(file) for file in files])
    predictor.detector(inputs[:1])
    start = time.process_time()
    answers = predictor.detector(inputs)
    model = (time.process_time() - start) / len(files)

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "in").mkdir()
        for number, file in enumerate(islice(cycle(files), int(count))):
            Path(scratch, "in", f"{number:06d}{file.suffix}").symlink_to(file.absolute())
        seconds = {
            name: _replayed(predictor, answers, Path(scratch, name), outputs) / int(count)
            for name, outputs in _OUTPUTS.items()
            if predictor.detector.cfg.MODEL.MASK_ON or not outputs.label_images
        }
    whole = model + seconds["json"]
    print(f"{1000 * whole:.1f} ms an image, of which the model has {1000 * model:.1f}")
    print({name: f"{(own - seconds['json']) / whole:+.0%}" for name, own in seconds.items()})


def _replayed(predictor: Predictor, answers: list, output: Path, outputs: Outputs) -> float:
    replay = cycle(answers)

    def detect(_: Detector, inputs: list[Any], threshold: float) -> list:
        images = sum(len(item["images"]) if isinstance(item, dict) else 1 for item in inputs)
        return [found[found.scores >= threshold] for found in islice(replay, images)]

    with patch.object(Detector, "__call__", detect):
        start = time.process_time()
        predict(predictor, [str(output.parent / "in")], output, outputs)
        return time.process_time() - start


if __name__ == "__main__":
    main(*sys.argv[1:])
