"""The weights and images that both sides of a comparison are given."""

import json
from argparse import Namespace
from pathlib import Path

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode

from d2kit.checkpoint.loading import load_weights
from d2kit.checkpoint.weights import Weights, read_weights
from d2kit.config import load_config
from d2kit.inference.detector import Detector
from d2kit.modeling.building import build_model

DETECTIONS = 35  # about what a trained Mask R-CNN finds in a COCO image


def fpn_config(args: Namespace, *opts: object) -> CfgNode:
    return load_config("baselines/mask_rcnn_R_50_FPN_1x.yaml", ["MODEL.DEVICE", args.device, *opts])


def images(folder: Path, count: int) -> list[np.ndarray]:
    """BGR arrays."""
    return [np.asarray(cv2.imread(str(file))) for file in sorted(folder.glob("*.jpg"))[:count]]


def photos(args: Namespace, landscape: bool = False) -> list[np.ndarray]:
    """VOC's first 40, or the first 40 that are wider than high."""
    each = images(Path(args.voc, "JPEGImages"), 100)
    return [x for x in each if not landscape or x.shape[1] > x.shape[0]][:40]


def rcnn_weights(args: Namespace) -> tuple[Weights, float]:
    """An FPN model with seeded heads, and the threshold at which it finds DETECTIONS an image."""
    cfg = fpn_config(args, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0, "TEST.AMP", False)
    torch.manual_seed(0)
    model = build_model(cfg)
    load_weights(model, read_weights(cfg.MODEL.WEIGHTS), fine_tune=True)
    state = model.network.state_dict()
    # Spread the scores out as training does, and make masks solid, not speckled.
    state["roi_heads.box_predictor.cls_score.weight"] *= 20
    state["roi_heads.box_predictor.cls_score.bias"][-1] = 10
    state["roi_heads.mask_head.predictor.bias"] += 2
    weights = Weights("seeded heads", state)

    detector = Detector(cfg, weights)
    sample = [
        x[..., ::-1] for x in images(Path(args.coco, "val2017"), 9 if args.device == "cuda" else 3)
    ]
    scores = [found.scores[DETECTIONS].item() for found in detector(detector.preprocess(sample))]
    return weights, float(np.median(scores))


def repeated(source: Path, count: int, target: Path) -> Path:
    """Write a COCO file of ``count`` images, by going round those of ``source``."""
    data = json.loads(source.read_text())
    by_image: dict[int, list] = {image["id"]: [] for image in data["images"]}
    for annotation in data["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    originals, data["images"], data["annotations"] = data["images"], [], []
    for number in range(1, count + 1):
        image = originals[number % len(originals)]
        data["images"].append({**image, "id": number})
        for annotation in by_image[image["id"]]:
            ids = {"id": len(data["annotations"]) + 1, "image_id": number}
            data["annotations"].append(annotation | ids)
    target.write_text(json.dumps({"info": {}, **data}))
    return target


def evaluation_file(args: Namespace, name: str) -> Path:
    source = Path(args.coco, "annotations", "instances_val2017.json")
    return repeated(source, args.eval_images, Path(args.scratch, name))
