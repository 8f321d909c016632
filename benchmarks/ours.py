"""d2kit's trainer, predictor and evaluation, with default settings.

The one exception: the cache of decoded images is off, since a full benchmark does not fit in it.
"""

import itertools
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode

from apn_d2 import convert_fpn_weights
from d2kit import Predictor
from d2kit.checkpoint.files import FORMAT_VERSION
from d2kit.checkpoint.weights import Weights
from d2kit.config import load_config, with_values
from d2kit.data.cleaning import clean
from d2kit.data.formats import coco
from d2kit.data.images import usable_cores
from d2kit.data.loader import suitable_workers
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.trainer import Trainer
from d2kit.evaluation.testing import evaluate
from d2kit.inference.detector import Detector
from d2kit.modeling.building import build_model
from d2kit.utils.process import ignore_dependency_warnings, keep_freed_memory

from . import inputs
from .harness import Figures, count_gflops, elapsed, measure, wait_for_turn

RCNN, DIAGNET = "apn/mask_rcnn_R_50_APN_1x.yaml", "diagnet/diagnet_D_53_coco.yaml"
ignore_dependency_warnings()


def _train(args: Namespace, config: str, data: str, opts: list, *timing: int) -> Figures:
    keep_freed_memory()
    common = ["MODEL.DEVICE", args.device, "OUTPUT_DIR", args.scratch, "DATALOADER.CACHE_GB", 0]
    # The full schedule, so that the trainer decides on compiling as it would for a user.
    trainer = Trainer(
        prepare(make_request(config, data, [*common, "SOLVER.MAX_ITER", 90000, *opts]))
    )

    def step() -> None:
        trainer.run_step()
        trainer.iter += 1
        if trainer.iter % 20 == 0:
            trainer.flush()

    with trainer.loading():
        return measure(step, *timing)


def train_rcnn(
    args: Namespace, batch: int, amp: bool, compiling: str = "auto", before_ampere: bool = False
) -> Figures:
    """
    Args:
        before_ampere: take the path of such a GPU: float16, and library code for the kernels.
    """
    if before_ampere:
        os.environ["D2KIT_KERNELS"] = "0"
        torch.cuda.is_bf16_supported = lambda including_emulation=True: False
    opts = ["SOLVER.IMS_PER_BATCH", batch, "SOLVER.AMP.ENABLED", amp, "SPEED.COMPILE", compiling]
    timing = (60 + 640 // batch, 320 // batch) if args.device == "cuda" else (1, 6, 1)
    return _train(args, RCNN, args.coco, opts, *timing)


def train_diagnet(args: Namespace) -> Figures:
    return _train(args, DIAGNET, args.voc, ["MODEL.WEIGHTS", ""], 90, 30)


def train_default(args: Namespace) -> Figures:
    """At the peers' batch, in the slower phase, which tunes the trunk."""
    opts = ["SOLVER.IMS_PER_BATCH", 32, "SOLVER.TUNE.FROM", 0, "SPEED.COMPILE", "never"]
    return _train(args, "default.yaml", args.voc, opts, 90, 30)


def _predictor(args: Namespace, cfg: CfgNode, state: dict[str, Any], name: str) -> Predictor:
    names = list(map(str, range(80)))
    cfg = with_values(cfg, {"DATASETS.CLASSES": names, "DATASETS.CATEGORY_IDS": names})
    checkpoint = {"format_version": FORMAT_VERSION, "config": cfg.dump(), "model": state}
    torch.save(checkpoint, path := Path(args.scratch, name))
    return Predictor(path, device=args.device)


def _time_prediction(predictor: Predictor, images: list[np.ndarray]) -> Figures:
    stream, found = itertools.cycle(images), []
    warm_up = len(images) * (3 if predictor.detector.device.type == "cuda" else 1)
    figures = measure(
        lambda: found.append(len(predictor(next(stream))["instances"])), warm_up, len(images), 2
    )
    return {**figures, "detections": np.mean(found)}


def _rcnn(args: Namespace, amp: bool) -> tuple[CfgNode, Weights]:
    fpn, threshold = inputs.rcnn_weights(args)
    opts = ["MODEL.DEVICE", args.device, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", threshold]
    opts += [
        "TEST.AMP",
        amp,
        "DATALOADER.NUM_WORKERS",
        suitable_workers(args.device, usable_cores()),
    ]
    cfg = load_config(RCNN, opts)
    return cfg, Weights("converted", convert_fpn_weights(fpn.state, build_model(cfg).network))


def predict_rcnn(args: Namespace, amp: bool) -> Figures:
    cfg, weights = _rcnn(args, amp)
    images = inputs.images(Path(args.coco, "val2017"), 50 if args.device == "cuda" else 4)
    return _time_prediction(_predictor(args, cfg, weights.state, f"rcnn-{amp}.pth"), images)


def evaluate_rcnn(args: Namespace) -> Figures:
    detector, truth = Detector(*_rcnn(args, True)), inputs.evaluation_file(args, "ours.json")
    wait_for_turn()

    def work() -> None:
        split = clean(coco.read(truth, [Path(args.coco, "val2017")]), "coco")
        evaluate(detector, split, Path(args.scratch, "ours"))

    return {"seconds": elapsed(work), "second_pass_seconds": elapsed(work)}


def predict_diagnet(args: Namespace) -> Figures:
    cfg = load_config(DIAGNET, ["MODEL.DIAGNET.NUM_CLASSES", 20])
    model: Any = build_model(cfg).network.eval()
    gflops = count_gflops(lambda: model.candidates(torch.zeros(1, 3, 448, 448)))
    predictor = _predictor(args, cfg, model.state_dict(), "diagnet.pth")
    figures = _time_prediction(predictor, inputs.images(Path(args.voc, "JPEGImages"), 200))
    return {**figures, "gflops": gflops}
