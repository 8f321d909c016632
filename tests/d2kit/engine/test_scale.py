"""The planned scale, training windows, and what a run does with its scale afterwards."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import ALL_DETECTIONS, APN, DEFAULT, DIAGNET, load, prepared, train, write_dataset
from PIL import Image

from d2kit import Predictor
from d2kit.cli import main
from d2kit.config import load_config
from d2kit.data.folders import Folder
from d2kit.data.image_store import ImageStore
from d2kit.data.levels import Levels
from d2kit.data.loader import TrainBatches
from d2kit.data.sampler import BatchPlan
from d2kit.data.scale import Scale, choose_scale, default_view
from d2kit.data.statistics import SplitStatistics

PLANNED = {"INPUT__TEST_ZOOM": "auto"}
STOCK = "baselines/retinanet_R_50_FPN_1x.yaml"


def statistics(sides, pixels):
    """An image for each side, with one object."""
    sizes = np.array([[side * 3 // 4, side] for side in np.broadcast_to(sides, len(pixels))])
    return SplitStatistics(sizes, np.array(pixels, float), np.arange(len(pixels)), False, False)


@pytest.mark.parametrize(
    ("sides", "pixels", "expected"),
    [
        (640, [100] * 4, (1, 0)),
        (640, [48] * 2 + [100] * 8, (1.5, 0)),
        (640, [36] + [100] * 29, (1, 0)),  # too few to be worth it
        (640, [36] * 2 + [100] * 5 + [400] * 3, (1, 0)),  # more would be lost than gained
        (3840, [100] * 4, (1, 0.4)),
        ([256, 512, 1024, 1024], [20] * 4, (1, 2)),  # a microscope
        ([1000, 2000, 4000, 8000], [25, 50, 100, 200], (5, 0)),  # cameras
        (640, [2] * 4, (1, 4)),
    ],
)
def test_the_scale_shows_objects_at_a_size_that_is_found(sides, pixels, expected):
    assert choose_scale(statistics(sides, pixels), 320)[:2] == expected


@pytest.mark.parametrize("seed", range(20))
def test_the_default_model_sees_any_datas_median_object_well(seed):
    rng = np.random.default_rng(seed)
    sides = (10 ** rng.uniform(2.3, 4.3) * rng.lognormal(0, rng.uniform(0, 0.5), 60)).astype(int)
    pixels = 10 ** rng.uniform(0.9, 2.5) * rng.lognormal(0, rng.uniform(0, 0.8), 60)
    data = statistics(sides, np.minimum(pixels, sides / 2))
    view = default_view(data)
    assert (
        np.median(choose_scale(data, view.side, view.wanted).object_pixels(data, view.side)) >= 24
    )


def sparse(root, size=(400, 2000), side=20, **options):
    """Dark images with two white squares."""
    boxes = [[x, 100, x + side, 100 + side] for x in (150, size[1] - 400)]
    data = write_dataset(root, "coco", {"a.png": [("cat", b) for b in boxes]}, size=size, **options)
    pixels = np.zeros((*size, 3), np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = 255
    for file in data.glob("*/a.png"):
        Image.fromarray(pixels).save(file)
    return data


@pytest.mark.parametrize("side", [20, 250])
@pytest.mark.parametrize(
    "opts", [["INPUT.LETTERBOX", 128], ["INPUT.MIN_SIZE_TRAIN", 128, "INPUT.LETTERBOX", 0]]
)
def test_most_windows_hold_a_whole_object_and_a_pass_is_the_whole_area(side, opts):
    split = Folder(sparse("data", side=side)).read()["train"]
    cfg = load_config(DIAGNET, ["INPUT.PIXEL_SCALE", 1, "INPUT.MOSAIC", 0, "SEED", 0, *opts])
    plan = BatchPlan.from_config(cfg, split.sizes)
    assert plan.steps_per_epoch == np.ceil(400 * 2000 / 128**2 / 8)
    whole = 0
    for batch in map(TrainBatches(cfg, split, plan, 0).__getitem__, range(8)):
        assert batch["images"].shape == (8, 128, 128, 3)
        for image, boxes, classes in zip(
            *map(batch.get, ["images", "gt_boxes", "gt_classes"]), strict=True
        ):
            for x0, y0, x1, y1 in boxes[classes >= 0].round().int().tolist():
                assert image[y0:y1, x0:x1].float().mean() > 140
                whole += abs((x1 - x0) - (y1 - y0)) <= 2 and x1 - x0 < 128
    assert whole > 0.45 * 64


def test_images_that_outgrow_the_memory_are_decoded_once_for_windows():
    split = Folder(sparse("data")).read()["train"]
    store = ImageStore(split, Levels(), 1000, windows=True)
    first = store[0].copy()
    Path(split.files[0]).unlink()
    assert first.max() == 255 and np.array_equal(store[0], first)


def test_the_plan_reads_no_validation_box():
    data = sparse("data", side=200, splits=["train"])
    sparse(data, side=4, splits=["val"])
    cfg = prepared(DIAGNET, data, INPUT__LETTERBOX=320, **PLANNED).cfg
    assert Scale(cfg.INPUT.SPAN, cfg.INPUT.PIXEL_SCALE) == Scale() and cfg.INPUT.TEST_ZOOM == 1


@pytest.mark.parametrize("config", [APN, DIAGNET, DEFAULT, STOCK])
def test_every_model_trains_on_windows_and_scores_as_it_predicts(config, capsys):
    data = sparse("data", (130, 600), 25)
    shown = {k: v for k, v in ALL_DETECTIONS.items() if config != DEFAULT or "DIAGNET" in k}
    key = {APN: "ROI_HEADS", STOCK: "RETINANET"}.get(config, "DIAGNET")
    opts = {k: v for k, v in shown.items() if key in k} | PLANNED | {"INPUT.PIXEL_SCALE": 0.5}
    assert train(config, data, "run", **opts) == 0
    assert main(["predict", "run", "data/val/a.png", "--output", "found"]) == 0
    scored, found = (
        load("run/inference/coco_instances_results.json"),
        load("found/predictions.json"),
    )
    assert [r["bbox"] for r in scored] == [r["bbox"] for r in found]
    lefts = [r["bbox"][0] for r in found]
    assert len(found) > 10 and min(lefts) < 256 < max(lefts)


def test_an_option_counts_even_if_it_has_its_stored_value():
    opts = {"INPUT__PIXEL_SCALE": 0.5, "TEST__GROW_LIMITS": True}
    assert train(DIAGNET, sparse("data", (130, 600)), "run", **opts) == 0
    given = ["INPUT.SPAN", 1, "TEST.DETECTIONS_PER_IMAGE", 5, "TEST.GROW_LIMITS", True]
    cfg = Predictor("run", opts=given).detector.cfg
    assert (cfg.INPUT.PIXEL_SCALE, cfg.TEST.GROW_LIMITS) == (0, True)


def test_a_scale_at_which_nothing_can_be_found_is_named(capsys):
    assert train(DIAGNET, sparse("data"), "run", INPUT__SPAN=1) == 0
    assert "will see the median object at 0.6 px" in capsys.readouterr().err


def test_the_pixel_range_is_planned_stored_and_used_for_every_input(capsys):
    data = write_dataset("data", "coco", {"a.tif": [("cat", [8, 8, 40, 32])]})
    picture = np.array(Image.open("data/val/a.tif"))
    picture[0, :2] = [[0] * 3, [255] * 3]
    counts = 51000 + 2 * picture.astype("u2")
    for split in ("train", "val"):
        tifffile.imwrite(f"data/{split}/a.tif", counts, photometric="rgb")
    assert train(DIAGNET, data, "run", MODEL__DIAGNET__HEAD__SCORE_THRESH_TEST=0) == 0
    predictor = Predictor("run")
    assert predictor.detector.levels.range == pytest.approx((51000, 51510), abs=8)
    a, b = (predictor(x)["instances"].scores for x in ("data/val/a.tif", counts[..., ::-1]))
    assert a.tolist() == b.tolist() != []

    tifffile.imwrite("stack.tif", np.stack([counts // 2 + 25500, counts]), photometric="rgb")
    assert main(["predict", "run", "stack.tif", "--output", "found"]) == 0
    assert [r["score"] for r in load("found/predictions.json") if r["frame"] == 1] == a.tolist()
    assert len(list(Path("found/stack.tif.pages").iterdir())) == 2
    assert json.loads(Path("found/predictions.json.info").read_text())["files"] == ["stack.tif"]
