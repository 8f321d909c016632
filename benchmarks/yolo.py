"""Ultralytics' YOLOv3u and YOLO26, as peers to time, through their public interface.

It is AGPL-3.0 and no dependency of this project: it runs from the scratch folder that
``--ultralytics`` names, in a process of its own.
"""

import itertools
import os
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
import yaml

from d2kit.data.folders import Folder
from d2kit.utils.runtimes import import_openvino

from . import inputs
from .harness import (
    Figures,
    count_gflops,
    limit_to_cores,
    measure,
    measure_each,
    memory,
    synchronize,
    wait_for_turn,
)

# All within the first epoch of VOC2007's train split, taken three times over.
_WARM_UP, _SETTLE, _STEPS = 30, 50, 90


class _DoneError(Exception):
    pass


def _as_yolo(args: Namespace, root: Path) -> Path:
    split = Folder(args.voc).read(["train"])["train"]
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    for copy, (i, file) in itertools.product(range(3), enumerate(split.files)):
        boxes = split.boxes[split.objects(i)].reshape(-1, 2, 2) / split.sizes[i][::-1]
        lines = [
            " ".join(map(str, [label, *box.mean(0), *(box[1] - box[0])]))
            for label, box in zip(split.labels[split.objects(i)], boxes, strict=True)
        ]
        (root / "images" / f"{copy}-{i}.jpg").symlink_to(file)
        (root / "labels" / f"{copy}-{i}.txt").write_text("\n".join(lines))
    spec = {"path": str(root), "train": "images", "val": "images", "names": split.classes}
    (root / "data.yaml").write_text(yaml.safe_dump(spec))
    return root / "data.yaml"


def train(args: Namespace, network: str, side: int) -> Figures:
    from ultralytics import YOLO

    ends: list[float] = []

    def after_step(_: Any) -> None:
        if len(ends) == _WARM_UP:
            wait_for_turn()
        if len(ends) in (_WARM_UP + _SETTLE, _WARM_UP + _SETTLE + _STEPS):
            synchronize()
        ends.append(time.perf_counter())
        if len(ends) > _WARM_UP + _SETTLE + _STEPS:
            raise _DoneError

    model, home = YOLO(f"{network}.yaml"), Path(args.scratch, network)
    model.add_callback("on_train_batch_end", after_step)
    try:
        model.train(
            data=str(_as_yolo(args, home)), imgsz=side, batch=32, workers=12, amp="bf16",
            optimizer="SGD", pretrained=False, deterministic=False, val=False, plots=False,
            project=home,
        )  # fmt: skip
    except _DoneError:
        seconds = (ends[-1] - ends[-1 - _STEPS]) / _STEPS
        return {"seconds": seconds, "input": f"{side} px", **memory()}
    raise RuntimeError("The run ended before it was timed")


def predict(args: Namespace) -> Figures:
    from ultralytics import YOLO

    model = YOLO("yolov3.yaml")
    gflops = count_gflops(lambda: model.model.eval()(torch.zeros(1, 3, 448, 448)))
    stream = itertools.cycle(inputs.images(Path(args.voc, "JPEGImages"), 200))
    figures = measure(
        lambda: model.predict(next(stream), imgsz=448, quantize=16, verbose=False), 200, 200, 2
    )
    return {**figures, "gflops": gflops}


def predict_26(args: Namespace, size: str, threads: int = 0, exported: bool = False) -> Figures:
    """With random weights, at 640 px. If ``exported``, under OpenVINO at 480 x 640."""
    from ultralytics import YOLO

    images = inputs.photos(args, landscape=exported)
    os.chdir(args.scratch)
    model, options = YOLO(f"yolo26{size}.yaml"), {"verbose": False, "device": args.device}
    if args.device == "cuda":
        options["quantize"] = 16
    if exported:
        import_openvino()
        options["imgsz"] = (480, 640)
        model = YOLO(model.export(format="openvino", imgsz=options["imgsz"]), task="detect")
    if threads:
        limit_to_cores(threads)
        model.predict(images[0], **options)  # The first call chooses its own number of threads.
        limit_to_cores(threads)
    figures = measure_each(lambda image: model.predict(image, **options), images)
    return figures | {"input": "480 x 640" if exported else "640 px"}
