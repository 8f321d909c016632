"""From an annotation file of COCO's size to the first training batch."""

import resource
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from detectron2.data import build_detection_train_loader
from detectron2.data.datasets import register_coco_instances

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


if __name__ == "__main__":
    inputs.repeated(Path(sys.argv[1]), _IMAGES, Path(sys.argv[2]))
