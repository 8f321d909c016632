"""Keypoints, from the labels to the pictures."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data.datasets import load_coco_json
from detectron2.engine import DefaultPredictor
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances
from helpers import APN, BOX, edit_json, load, pairs, prepared, train, val, write_dataset
from pycocotools import mask as mask_util
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from zoo import shrunk

import d2kit
from d2kit.cli import main
from d2kit.config import load_config
from d2kit.data.augment import Augmenter
from d2kit.data.keypoints import Skeleton
from d2kit.data.views import Preprocessor
from d2kit.evaluation.keypoints import score_keypoints
from d2kit.inference.tiling import Tiler
from d2kit.report.drawing import draw_results, draw_truth

CONFIG = "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml"
NAMES = ["nose", "left_eye", "right_eye", "tail"]
POINTS = [[24.5, 26.5, 2], [12.5, 12.5, 2], [34.5, 14.5, 1], [0, 0, 0]]
IN_COCO = [24, 26, 2, 12, 12, 2, 34, 14, 1, 0, 0, 0]


def write_poses(root, kind, images=2, points=IN_COCO):
    write_dataset(root, kind, {f"{i}.png": [("cat", BOX)] for i in range(images)})
    if kind == "yolo":
        text = " ".join(f"{x / 64:.6f} {y / 48:.6f} {mark}" for x, y, mark in POINTS)
        for file in Path(root).rglob("labels/*.txt"):
            file.write_text(f"{file.read_text().strip()} {text}\n")
        with open(f"{root}/data.yaml", "a") as file:
            file.write("kpt_shape: [4, 3]\nflip_idx: [0, 2, 1, 3]\n")

    def add(data):
        data["info"] = {}
        data["categories"][0] |= {"keypoints": NAMES, "skeleton": [[1, 2], [1, 3]]}
        for annotation in data["annotations"]:
            annotation |= {"keypoints": points, "num_keypoints": 3, "area": 768, "iscrowd": 0}

    for file in Path(root).rglob("annotations.json"):
        edit_json(file, add)
    return Path(root)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_poses_are_read_checked_and_converted(kind, capsys):
    root = write_poses("data", kind)
    assert main(["check", "data", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["val"]["keypoints"] == 6
    for target in ("coco", "yolo", "voc"):
        assert main(["convert", "data", "--as", target, "--output", target]) == 0
    assert "objects lose their keypoints" in capsys.readouterr().err
    for split in (val(root), val("coco"), val("yolo")):
        assert split.keypoints.tolist() == [POINTS] * 2 and split.problems == []
    assert val(root).skeleton.mirrored == val("yolo").skeleton.mirrored == (0, 2, 1, 3)


@pytest.mark.parametrize("points", [[1, 2], ["a", "b", "c"], IN_COCO + [1, 1, 2]])
def test_faulty_keypoints_are_reported_and_the_box_stays(points):
    split = val(write_poses("data", "coco", 1, points))
    assert split.boxes.tolist() == [BOX] and not split.keypoints.any()
    assert "skipped, box kept" in split.problems[0].message


@pytest.mark.parametrize(
    ("names", "mirrored"),
    [
        (["hipL", "Head", "hipR"], (2, 1, 0)),
        (["R_paw_1", "L_paw_1", "bright"], (1, 0, 2)),
        (["left wing", "tail"], ()),
        (["tip", "base"], ()),
    ],
)
def test_names_say_what_a_mirror_exchanges(names, mirrored):
    assert Skeleton.named(names).mirrored == mirrored


@pytest.mark.parametrize(
    "view", [{"INPUT.LETTERBOX": 128}, {"INPUT.LETTERBOX": 0, "INPUT.MIN_SIZE_TRAIN": [96]}]
)
def test_augmented_keypoints_lie_on_their_pixels(view):
    """Each point is painted in a channel of its own."""
    split = val(write_poses("data", "coco"))
    opts = {"MODEL.KEYPOINT_ON": True, "INPUT.HSV": [0, 0, 0], "INPUT.RANDOM_FLIP": "both"}
    augment = Augmenter(load_config(APN, pairs(view | opts | {"INPUT.CROP.ENABLED": True})), split)
    image = np.zeros((48, 64, 3), np.uint8)
    for channel, (x, y, _) in enumerate(np.int32(POINTS[:3])):
        image[y - 1 : y + 2, x - 1 : x + 2, channel] = 255
    augment.images, orders = [image] * 2, set()
    for seed in range(40):
        sample = augment(0, np.random.default_rng(seed), mosaic=True)
        is_mirrored = np.prod(sample.placements[0, 2:] - sample.placements[0, :2]) < 0
        orders.add(channels := (0, 2, 1) if is_mirrored else (0, 1, 2))
        assert not sample.keypoints[:, 3, 2].any()
        for points in sample.keypoints:
            for (x, y, mark), channel in zip(points, channels, strict=False):
                row, column = np.minimum([y, x], np.array(sample.image.shape[:2]) - 1).astype(int)
                assert not mark or sample.image[row, column, channel] > 100
    assert len(orders) == 2


def test_scores_are_those_of_pycocotools():
    root, rng = write_poses("data", "coco", images=30), np.random.default_rng(0)
    file, sigmas = root / "val/annotations.json", [0.05, 0.1, 0.08, 0.2]

    def vary(data):
        for annotation in data["annotations"]:
            annotation["area"] = rng.uniform(500, 12000)
        data["annotations"][0] |= {"keypoints": [0] * 12, "num_keypoints": 0}
        data["annotations"][1]["iscrowd"] = 1

    edit_json(file, vary)
    results = [
        {"image_id": i % 30, "category_id": 0, "score": rng.random(), "keypoints": points.tolist()}
        for i, points in enumerate(rng.normal(IN_COCO, 6, (70, 12)))
    ]
    truth = COCO(file)
    found = truth.loadRes([r | {"image_id": r["image_id"] + 1, "category_id": 1} for r in results])
    stock = COCOeval(truth, found, "keypoints")
    stock.params.kpt_oks_sigmas = np.array(sigmas)
    stock.evaluate(), stock.accumulate(), stock.summarize()
    ours = list(score_keypoints(val(root), results, sigmas).values())
    assert 5 < ours[0] < 95 and ours[:5] == pytest.approx(100 * stock.stats[:5])


def test_keypoint_rcnn_trains_scores_and_predicts_as_detectron2(capsys):
    write_poses("data", "yolo")
    opts = shrunk(CONFIG, {"TEST.AMP": False, "INPUT.SPAN": 1})
    opts += ["INPUT.MIN_SIZE_TEST", "96", "VIS_PERIOD", "2", "OUTPUT_DIR", "run"]
    assert main(["train", "--config-file", CONFIG, "--data", "data", *opts]) == 0
    scores = load("run/results.json")["keypoints"]
    assert "loss_keypoint" in Path("run/metrics.json").read_text()
    assert main(["predict", "run", "data/val/images", "--output", "found"]) == 0
    assert {len(result["keypoints"]) for result in load("found/predictions.json")} == {12}
    prelabel = ["--as", "coco", "--threshold", "0", "--output", "next"]
    assert main(["predict", "run", "data/val/images", *prelabel]) == 0
    labels = load("next/annotations/instances_train.json")["annotations"]
    assert {len(label["keypoints"]) for label in labels} == {12}
    capsys.readouterr()
    assert main(["score", "data", "found/predictions.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["keypoints"] == pytest.approx(scores)

    cfg = d2kit.get_cfg()
    cfg.merge_from_file("run/config.yaml")
    cfg.MODEL.WEIGHTS = "run/model_final.pth"
    image = cv2.imread("data/val/images/0.png") // 16 * 16
    ours, stock = (p(image)["instances"] for p in (d2kit.Predictor("run"), DefaultPredictor(cfg)))
    errors = (ours.pred_keypoints - stock.pred_keypoints)[..., :2].abs()
    assert errors.shape == (5, 4, 2) and errors.median() < 0.01


def test_the_plan_follows_the_keypoints(caplog, capsys):
    root = write_poses("data", "yolo")
    assert not prepared(APN, root).cfg.MODEL.KEYPOINT_ON and "has keypoints" in caplog.text
    cfg = prepared(APN, root, MODEL__KEYPOINT_ON=True).cfg
    assert (cfg.MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS, cfg.INPUT.RANDOM_FLIP) == (4, "horizontal")
    (root / "data.yaml").write_text((root / "data.yaml").read_text().partition("flip_idx")[0])
    assert prepared(APN, root, MODEL__KEYPOINT_ON=True).cfg.INPUT.RANDOM_FLIP == "none"

    other = write_poses("other", "coco")
    edit_json(other / "val/annotations.json", lambda x: x["categories"][0]["keypoints"].reverse())
    assert train(APN, other, "run", MODEL__KEYPOINT_ON=True) == 2
    assert "Label all splits alike" in capsys.readouterr().err


def test_keypoints_found_in_tiles_are_in_the_images_pixels():
    def find_the_bright_pixel(batch):
        results = []
        for tile in batch["images"][..., 0].float():
            y, x = divmod(int(tile.argmax()), tile.shape[1])
            found = Instances(tile.shape, scores=torch.ones(1), pred_classes=torch.zeros(1).long())
            found.pred_boxes = Boxes(torch.tensor([[x - 4.0, y - 4, x + 4, y + 4]]))
            found.pred_keypoints = torch.tensor([[[x + 0.5, y + 0.5, 1]]])
            results.append(found[:1] if tile.max() > 100 else found[:0])
        return results

    image = np.zeros((150, 200, 3), np.uint8)
    image[110, 170] = 255
    opts = {"INPUT.LETTERBOX": 128, "INPUT.PIXEL_SCALE": 2, "TEST.TILE_OVERLAP": 32}
    preprocess = Preprocessor.from_config(load_config(APN, pairs(opts)))
    [[point]] = Tiler(preprocess, find_the_bright_pixel, 2**19)(image, 0).pred_keypoints.tolist()
    assert point == pytest.approx([170.5, 110.5, 1], abs=0.3)


def test_pictures_show_labelled_and_likely_keypoints():
    split = val(write_poses("data", "coco"))
    bare = val(write_dataset("bare", "coco", {"0.png": [("cat", BOX)]}))
    changed = (draw_truth(split, 0, 256) != draw_truth(bare, 0, 256)).any(2)
    assert changed[4 * 26, 4 * 24] and changed[4 * 19 + 2, 4 * 18 + 2] and not changed[:9, :9].any()

    result = {"bbox": [8, 8, 50, 36], "category_id": 0, "score": 1}
    posed, image = result | {"keypoints": [30, 35, 0.9, 45, 35, 0.01]}, np.zeros((48, 64, 3), "u1")
    with_points, without = (draw_results(image, [own], ["cat"], 256) for own in (posed, result))
    assert (with_points != without).any(2)[4 * 35 + 2, [4 * 30 + 2, 4 * 45 + 2]].tolist() == [1, 0]


def test_a_registered_dataset_serves_detectron2s_mapper_and_evaluator():
    root, bitmap = write_poses("data", "coco"), np.zeros((48, 64), np.uint8, order="F")
    bitmap[8:32, 8:40] = 1
    runs = [8 * 48 + 8, *[24, 24] * 31, 24, 16 + 24 * 48]

    def add_uncompressed_rle(data):
        for annotation in data["annotations"]:
            annotation["segmentation"] = {"size": [48, 64], "counts": runs}

    edit_json(root / "val/annotations.json", add_uncompressed_rle)
    names = d2kit.register_dataset("poses", root)
    try:
        records = DatasetCatalog.get("poses_val")
        stock = load_coco_json(str(root / "val/annotations.json"), str(root / "val"))
        assert records[0]["annotations"][0]["keypoints"] == stock[0]["annotations"][0]["keypoints"][
            :9
        ] + [0, 0, 0]
        assert (mask_util.decode(records[0]["annotations"][0]["segmentation"]) == bitmap).all()
        opts = {"DATASETS.TRAIN": ["poses_val"], "INPUT.MASK_FORMAT": "bitmask"}
        mapper = DatasetMapper(load_config(CONFIG, pairs(opts | {"MODEL.MASK_ON": True})), True)
        assert mapper(records[0])["instances"].gt_keypoints.tensor.shape == (1, 4, 3)

        evaluator = COCOEvaluator("poses_val", output_dir="scores", kpt_oks_sigmas=[0.01] * 4)
        evaluator.reset()
        for record in records:
            found = Instances((48, 64), scores=torch.ones(1), pred_classes=torch.zeros(1).long())
            found.pred_boxes, found.pred_masks = Boxes([BOX]), torch.tensor(bitmap)[None].bool()
            found.pred_keypoints = torch.tensor([POINTS])
            evaluator.process([record], [{"instances": found}])
        assert [task["AP"] for task in evaluator.evaluate().values()] == pytest.approx([100] * 3)
    finally:
        for name in names:
            DatasetCatalog.remove(name), MetadataCatalog.remove(name)
