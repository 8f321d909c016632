"""Trained runs on a CPU: through ``Predictor``, as int8 files, and through the command."""

import json
import os
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx
import torch

from d2kit import Predictor
from d2kit.engine.exporting import Options, export
from d2kit.inference import static_graph
from d2kit.inference.predictor import reversed_channels
from d2kit.utils.runtimes import openvino_core
from d2kit.utils.sizes import padded_size

from . import inputs
from .harness import Figures, limit_to_cores, measure_each, wait_for_turn

_MANY = 1000


def predictor(args: Namespace, run: str, threads: int = 0) -> Figures:
    if threads:
        limit_to_cores(threads)
    detect = Predictor(run, device=args.device)
    figures = measure_each(lambda image: detect(image, detect.best_threshold), inputs.photos(args))
    return figures | {"input": f"{detect.detector.preprocess.limits[1]} px"}


def int8(args: Namespace, run: str, threads: int) -> Figures:
    """The static file under OpenVINO's defaults, for landscape images of 4:3."""
    if not (file := Path(args.scratch, f"{Path(run).name}.onnx")).exists():
        side = Predictor(run, opts=["SPEED.RUNTIME", "pytorch"]).detector.preprocess.limits[1]
        export(Path(run), file, Options(True, True, (padded_size(side * 3 // 4), side)))
    limit_to_cores(threads)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
    request = openvino_core().compile_model(file, "CPU").create_infer_request()

    torch.set_num_threads(1)  # The steps around the graph are too small to share.

    def detect(image: np.ndarray) -> None:
        static_graph.detect(
            metadata["steps"],
            lambda given: request.infer(given, share_inputs=True).to_tuple(),
            reversed_channels(image),
            metadata["best_threshold"],
        )

    height, width = metadata["steps"]["input_shape"][2:]
    figures = measure_each(detect, inputs.photos(args, landscape=True))
    return figures | {"input": f"{height} x {width}", "cost": metadata["int8"]}


def command(args: Namespace, run: str, many: bool, released: bool) -> Figures:
    """`d2kit predict` with pictures, from start to exit, after it has run once.

    A run of the release stores float32 and square padding, which today's packaged configs do not.
    """
    folder = Path(args.scratch, f"{Path(run).name}-{many}-{released}")
    (images := folder / "images").mkdir(parents=True)
    files = sorted(Path(args.images).resolve().glob("*.jpg"))
    for number in range(_MANY if many else 1):
        (images / f"{number}.jpg").symlink_to(files[number % len(files)])
    options = (
        [] if released else ["--set", "TEST.AMP", "True", "--set", "INPUT.TEST_SQUARE", "False"]
    )
    env = os.environ | ({"PYTHONPATH": str(Path(args.release).resolve())} if released else {})

    def seconds(source: Path, output: str) -> float:
        arguments = [Path(run).resolve(), source, "--output", output, *options]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "d2kit", "predict", *map(str, arguments)],
            check=True, capture_output=True, cwd=folder, env=env,
        )  # fmt: skip
        return time.perf_counter() - start

    warm_up_seconds = seconds(images / "0.jpg", "first")
    wait_for_turn()
    times = [seconds(images, f"found-{i}") for i in range(1 if many else 5)]
    return {"seconds": statistics.median(times), "warm_up_seconds": warm_up_seconds}
