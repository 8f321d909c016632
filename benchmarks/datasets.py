"""From an annotation file of COCO's size to the first training batch.

``python -m benchmarks.datasets --check FOLDER [IMAGES]`` times `d2kit check` instead.
"""

import os
import resource
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
from detectron2.data import build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from PIL import Image

from d2kit.data.cleaning import clean
from d2kit.data.formats import coco
from d2kit.data.loader import TrainBatches
from d2kit.data.sampler import BatchPlan

from . import inputs
from . import stock as _stock  # noqa: F401  (makes 0.6's loader run)
from .harness import Figures, elapsed, wait_for_turn

_IMAGES = 118_000


def _time(args: Namespace, work: Callable[[Path, Path], object]) -> Figures:
    file = Path(args.scratch, "large.json")
    if not file.exists():  # In another process, whose memory does not count.
        source = f"{args.coco}/annotations/instances_train2017.json"
        subprocess.run([sys.executable, "-m", __name__, source, file], check=True)
    wait_for_turn()
    seconds = elapsed(lambda: work(file, Path(args.coco, "train2017")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": seconds, "gib": peak, "file_mib": file.stat().st_size / 2**20}


def stock(args: Namespace) -> Figures:
    def work(file: Path, images: Path) -> object:
        register_coco_instances("large", {}, str(file), str(images))
        opts = ["DATASETS.TRAIN", "large", "DATALOADER.NUM_WORKERS", 0]
        cfg = inputs.fpn_config(args, *opts, "DATALOADER.FILTER_EMPTY_ANNOTATIONS", True)
        return next(iter(build_detection_train_loader(cfg)))

    return _time(args, work)


def ours(args: Namespace) -> Figures:
    def work(file: Path, images: Path) -> object:
        split = clean(coco.read(file, [images]))
        split.raise_errors()
        cfg = inputs.fpn_config(args)
        return TrainBatches(cfg, split, BatchPlan.from_config(cfg, split.sizes), 0)[0]

    return _time(args, work)


def _time_check(root: Path, images: int = 100_000) -> None:
    """On small JPEGs with two YOLO boxes each, so that decoding does not hide the rest."""
    root.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(images):
        folder = root / "data" / ("train" if number % 5 else "val")
        folder.mkdir(parents=True, exist_ok=True)
        blotches = Image.fromarray(rng.integers(0, 255, (6, 8, 3), np.uint8))
        blotches.resize((64, 48), Image.Resampling.BILINEAR).save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n1 0.3 0.3 0.2 0.2\n")
    (root / "data" / "data.yaml").write_text("train: train\nval: val\nnames: [cat, dog]\n")
    environment = os.environ | {"XDG_CACHE_HOME": str(root / "cache")}
    for name in ("first", "second"):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "d2kit", "check", "data"]
        subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        print(f"{seconds:.1f} CPU seconds for the {name} check of {images:,} images")


if __name__ == "__main__":
    if sys.argv[1] == "--check":
        _time_check(Path(sys.argv[2]).absolute(), *map(int, sys.argv[3:]))
    else:
        inputs.repeated(Path(sys.argv[1]), _IMAGES, Path(sys.argv[2]))
