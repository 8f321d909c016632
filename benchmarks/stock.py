"""Detectron2's own Mask R-CNN R50-FPN, loader, trainer, predictor and evaluator.

`python -m benchmarks.stock TRUTH.json RESULTS.json` times its C++ scorer alone, for results from
a machine that lacks it.
"""

import itertools
import json
import shutil
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
from detectron2 import _C
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import AMPTrainer, DefaultPredictor, SimpleTrainer
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.evaluation.coco_evaluation import _evaluate_predictions_on_coco
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.utils.events import EventStorage
from pycocotools.coco import COCO

from d2kit.checkpoint.loading import load_weights
from d2kit.checkpoint.weights import read_weights
from d2kit.modeling.stock import StockRCNN
from d2kit.utils.process import ignore_dependency_warnings

from . import inputs
from .harness import Figures, elapsed, measure, wait_for_turn

vars(np)["int"] = int  # Detectron2 0.6's loader uses this alias, which NumPy has removed.
ignore_dependency_warnings()


def train(args: Namespace, batch: int) -> Figures:
    gpu = args.device == "cuda"
    annotations = f"{args.coco}/annotations/instances_train2017.json"
    register_coco_instances("train", {}, annotations, f"{args.coco}/train2017")
    opts = ["DATASETS.TRAIN", "train", "SOLVER.IMS_PER_BATCH", batch]
    opts += ["DATALOADER.NUM_WORKERS", 12 if gpu else 0]
    cfg = inputs.fpn_config(args, *opts, "DATALOADER.FILTER_EMPTY_ANNOTATIONS", True)
    np.random.seed(0)
    model = build_model(cfg)
    load_weights(StockRCNN(model, cfg), read_weights(cfg.MODEL.WEIGHTS), fine_tune=True)
    optimizer = build_optimizer(cfg, model)
    scheduler = build_lr_scheduler(cfg, optimizer)
    trainer = (AMPTrainer if gpu else SimpleTrainer)(
        model, build_detection_train_loader(cfg), optimizer
    )

    def step() -> None:
        trainer.run_step()
        scheduler.step()

    with EventStorage():
        return measure(step, 640 // batch, 160 // batch) if gpu else measure(step, 1, 6, 1)


def _predictor(args: Namespace) -> DefaultPredictor:
    weights, threshold = inputs.rcnn_weights(args)
    opts = ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", threshold, "DATALOADER.NUM_WORKERS", 12]
    cfg = inputs.fpn_config(args, *opts, "MODEL.WEIGHTS", "")
    predictor = DefaultPredictor(cfg)
    predictor.model.load_state_dict(weights.state)
    return predictor


def predict(args: Namespace) -> Figures:
    predictor, count = _predictor(args), 50 if args.device == "cuda" else 4
    images = inputs.images(Path(args.coco, "val2017"), count)
    stream, found = itertools.cycle(images), []
    figures = measure(
        lambda: found.append(len(predictor(next(stream))["instances"])), count, count, 2
    )
    return {**figures, "detections": np.mean(found)}


def evaluate(args: Namespace) -> Figures:
    predictor, truth = _predictor(args), inputs.evaluation_file(args, "stock.json")
    register_coco_instances("val", {}, str(truth), f"{args.coco}/val2017")
    can_score = hasattr(_C, "COCOevalEvaluateImages")
    wait_for_turn()

    def work() -> None:
        loader = build_detection_test_loader(predictor.cfg, "val")
        evaluator = COCOEvaluator("val", output_dir=args.scratch)
        evaluator._do_evaluation = can_score
        inference_on_dataset(predictor.model, loader, evaluator)

    seconds = elapsed(work)
    if not can_score:
        for file in (truth, Path(args.scratch, "coco_instances_results.json")):
            shutil.copy(file, args.output)
    return {"seconds": seconds, "includes_scoring": can_score}


if __name__ == "__main__":
    api, results = COCO(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
    print(
        elapsed(lambda: [_evaluate_predictions_on_coco(api, results, t) for t in ("bbox", "segm")])
    )
