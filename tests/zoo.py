"""Detectron2's model zoo at a tiny size, and generated data under the names that it trains on."""

import json
import pickle
import shutil
from functools import cache
from pathlib import Path

import cv2
import detectron2
import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from helpers import pairs, write_dataset
from PIL import Image

from d2kit.commands.reproduce.finding import unused_by
from d2kit.config import load_settings
from d2kit.data.synthetic import scene

ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
CONFIGS = sorted(file.relative_to(ZOO).as_posix() for file in ZOO.rglob("*.yaml"))
SIZE = HEIGHT, WIDTH = 64, 96
_TINY = {
    "MODEL.WEIGHTS": "",
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 32,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.FPN.OUT_CHANNELS": 32,
    "MODEL.APN.ATTENTION_DIM": 8,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 20,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 10,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 8,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
    "MODEL.RETINANET.SCORE_THRESH_TEST": 0.0,
    "MODEL.RETINANET.NUM_CONVS": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "MODEL.ROI_BOX_HEAD.CONV_DIM": 32,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 32,
    "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": [8],
    "MODEL.SEM_SEG_HEAD.CONVS_DIM": 32,
    "DATALOADER.NUM_WORKERS": 0,
    "DATASETS.PROPOSAL_FILES_TRAIN": ["datasets/proposals.pkl"],
    "DATASETS.PROPOSAL_FILES_TEST": ["datasets/proposals.pkl"],
    "INPUT.MIN_SIZE_TRAIN": [64, 64],
    "INPUT.MAX_SIZE_TRAIN": 128,
    "INPUT.MIN_SIZE_TEST": 64,
    "INPUT.MAX_SIZE_TEST": 128,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 2,
    "SOLVER.BASE_LR": 1e-4,
    "TEST.AUG.MIN_SIZES": [64],
    "TEST.DETECTIONS_PER_IMAGE": 5,
    "TEST.EXPECTED_RESULTS": [],
    "TEST.PRECISE_BN.NUM_ITER": 2,
}


def on_apn(config):
    """The option that puts APN in the place of a config's FPN; empty if it has none."""
    name = load_settings(config)["MODEL.BACKBONE.NAME"]
    return {"MODEL.BACKBONE.NAME": name.replace("fpn", "apn")} if "fpn" in name else {}


@cache
def _unused(config, opts):
    return unused_by(load_settings(config, opts))


def shrunk(config, more=None):
    """KEY VALUE pairs for a run of two steps in about a second."""
    more, settings = more or {}, load_settings(config)
    # Group norms need 32 channels.
    width = 32 if settings["MODEL.RESNETS.NORM"] == "GN" else 8
    narrow = {
        "MODEL.RESNETS.WIDTH_PER_GROUP": max(width // settings["MODEL.RESNETS.NUM_GROUPS"], 1)
    }
    unused = _unused(str(config), tuple(pairs(more)))
    return pairs({k: v for k, v in (_TINY | narrow).items() if k not in unused} | more)


def write_benchmarks(root):
    """Three images of shapes in the layouts of COCO's tasks, LVIS, Cityscapes and VOC."""
    rng = np.random.default_rng(0)
    scenes = [scene(rng, *SIZE) for _ in range(3)]
    images = [
        {"id": i, "file_name": f"{i:012d}.jpg", "height": HEIGHT, "width": WIDTH} for i in (1, 2, 3)
    ]
    objects = [o | {"image_id": i} for i, (_, own) in enumerate(scenes, 1) for o in own]
    objects = [
        o | {"id": i, "iscrowd": 0, "area": o["bbox"][2] * o["bbox"][3]}
        for i, o in enumerate(objects, 1)
    ]
    for split in ("train2017", "val2017"):
        for image, (pixels, _) in zip(images, scenes, strict=True):
            _save(root / "coco" / split / image["file_name"], pixels)
    for split in ("train2017", "val2017", "val2017_100"):
        _write_coco(root / "coco", split, images, objects)
    _write_lvis(root / "lvis", images, objects)
    _write_cityscapes(root / "cityscapes", scenes)
    _write_voc(root)
    boxes = [np.float32([[4, 4, 40, 40], [30, 10, 90, 60], [8, 30, 50, 60]])] * 3
    proposals = {"ids": [1, 2, 3], "boxes": boxes, "objectness_logits": [np.float32([3, 2, 1])] * 3}
    (root / "proposals.pkl").write_bytes(pickle.dumps(proposals))
    return root


def _save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_text(json.dumps(content))


def _corners(annotation):
    return np.int32(annotation["segmentation"]).reshape(-1, 2)


def _write_coco(root, split, images, objects):
    things = [c for c in COCO_CATEGORIES if c["isthing"]]
    common = {"info": {}, "images": images}
    instances = {"categories": things, "annotations": objects}
    _save(root / f"annotations/instances_{split}.json", common | instances)

    names = list(MetadataCatalog.get("keypoints_coco_2017_val").keypoint_names)
    people = []
    for annotation in objects:
        x, y, width, height = annotation["bbox"]
        points = [[int(x + t * width), int(y + t * height), 2] for t in np.linspace(0.1, 0.9, 17)]
        own = {"category_id": 1, "keypoints": sum(points, []), "num_keypoints": 17}
        people.append(annotation | own)
    poses = {"categories": [things[0] | {"keypoints": names}], "annotations": people}
    _save(root / f"annotations/person_keypoints_{split}.json", common | poses)

    panoptic = []
    for image in images:
        own = [o for o in objects if o["image_id"] == image["id"]]
        ids, name = np.ones(SIZE, np.uint8), image["file_name"].replace("jpg", "png")
        for i, annotation in enumerate(own, 2):
            cv2.fillPoly(ids, [_corners(annotation)], i)
        categories = [92, *(o["category_id"] for o in own)]  # the first stuff, and the things
        segments = [
            {"id": i, "category_id": category, "iscrowd": 0, "area": int((ids == i).sum())}
            for i, category in enumerate(categories, 1)
        ]
        panoptic.append({"image_id": image["id"], "file_name": name, "segments_info": segments})
        _save(root / f"panoptic_{split}" / name, np.dstack([ids, 0 * ids, 0 * ids]))
        _save(root / f"panoptic_stuff_{split}" / name, np.uint8(ids == 1))
    segments = {"categories": COCO_CATEGORIES, "annotations": panoptic}
    _save(root / f"annotations/panoptic_{split}.json", common | segments)


def _write_lvis(root, images, objects):
    # Class 2 is not labelled exhaustively, which is where LVIS's rules and COCO's differ.
    rules = {"neg_category_ids": [], "not_exhaustive_category_ids": [2]}
    images = [i | rules | {"coco_url": f"coco/val2017/{i['file_name']}"} for i in images]
    for name in ("lvis_v0.5_train", "lvis_v0.5_val", "lvis_v1_train", "lvis_v1_val"):
        classes = enumerate(MetadataCatalog.get(name).thing_classes, 1)
        categories = [{"id": i, "name": c, "frequency": "rcf"[i % 3]} for i, c in classes]
        content = {"images": images, "annotations": objects, "categories": categories}
        _save(root / f"{name}.json", content)


def _write_cityscapes(root, scenes):
    for split in ("train", "val"):
        for i, (pixels, objects) in enumerate(scenes):
            stem = f"{split}/town/town_{i:06d}_000019"
            ids = np.full(SIZE, 7, np.uint16)  # road
            for number, annotation in enumerate(objects):
                cv2.fillPoly(ids, [_corners(annotation)], 26000 + number)
            cars = [{"label": "car", "polygon": _corners(o).tolist()} for o in objects]
            _save(root / f"leftImg8bit/{stem}_leftImg8bit.png", pixels)
            _save(root / f"gtFine/{stem}_gtFine_instanceIds.png", ids)
            _save(root / f"gtFine/{stem}_gtFine_labelIds.png", np.uint8(np.where(ids > 7, 26, 7)))
            polygons = {"imgHeight": HEIGHT, "imgWidth": WIDTH, "objects": cars}
            _save(root / f"gtFine/{stem}_gtFine_polygons.json", polygons)


def _write_voc(root):
    images = {f"{name}.jpg": [("cat", [8, 8, 40, 32])] for name in "ab"}
    for year in ("VOC2007", "VOC2012"):
        folder = write_dataset(root / year, "voc", images, splits=["JPEGImages"], size=SIZE)
        shutil.copytree(folder / "JPEGImages", folder / "Annotations")
        (folder / "ImageSets/Main").mkdir(parents=True)
        for split in ("trainval", "test"):
            (folder / f"ImageSets/Main/{split}.txt").write_text("a\nb\n")
