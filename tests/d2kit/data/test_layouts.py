import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.coco import load_coco_json
from helpers import BOX, DIAGNET, FORMATS, box_ap, load, train, val, write_dataset
from PIL import Image

import d2kit
from d2kit.cli import main
from d2kit.data import catalog
from d2kit.data.folders import Folder

MANY = {f"{i}.jpg": [("cat", BOX)] for i in range(10)}


def stems(split):
    return [Path(file).stem for file in split.files]


def test_one_dataset_in_three_formats():
    rng, classes, images = np.random.default_rng(0), ("ant", "bee", "cat"), {}
    for i in range(6):
        corners = rng.integers(0, 20, (i, 2))
        boxes = np.hstack([corners, corners + rng.integers(3, 28, (i, 2))]).tolist()
        images[f"{i}.jpg"] = [(classes[rng.integers(3)], box) for box in boxes]
    first, *others = (val(write_dataset(kind, kind, images, classes)) for kind in FORMATS)
    guesses = (first.boxes[first.objects(5)] + 1).tolist()
    assert 0 < box_ap(first, guesses, first.labels[-1], 5) < 100
    for other in others:
        assert (stems(other), other.classes) == (stems(first), first.classes)
        for name in ("sizes", "offsets", "boxes", "labels", "kinds", "areas"):
            assert np.array_equal(getattr(other, name), getattr(first, name)), name
        assert box_ap(other, guesses, first.labels[-1], 5) == box_ap(
            first, guesses, first.labels[-1], 5
        )


@pytest.mark.parametrize("kind", FORMATS)
def test_split_names(kind):
    assert list(Folder(write_dataset("data", kind, splits=("train", "valid", "test"))).read()) == [
        "train",
        "val",
        "test",
    ]


def test_a_made_split_is_the_same_in_every_format():
    made = [Folder(write_dataset(kind, kind, MANY, splits=("",))).read() for kind in FORMATS]
    assert stems(made[0]["val"]) == stems(made[1]["val"]) == stems(made[2]["val"])
    assert len(made[0]["val"]) == 2
    assert sorted(stems(made[0]["train"]) + stems(made[0]["val"])) == list("0123456789")


def test_a_made_split_is_recorded_and_kept_when_images_are_added():
    assert train(DIAGNET, write_dataset("data", "voc", MANY, splits=("",)), "run") == 0
    held_out = load("run/split.json")["val"]
    shutil.rmtree("data")
    write_dataset("data", "voc", {f"{i}.jpg": [("cat", BOX)] for i in range(40)}, splits=("",))
    assert (
        train(
            DIAGNET,
            "data",
            "run",
            "--eval-only",
            MODEL__WEIGHTS="run",
            MODEL__DIAGNET__HEAD__SCORE_THRESH_TEST=0,
        )
        == 0
    )
    scored = {r["image_id"] + ".jpg" for r in load("run/inference/coco_instances_results.json")}
    assert scored == set(held_out) and len(held_out) == 2


@pytest.mark.parametrize("kind", FORMATS)
def test_check(kind, capsys):
    images = {"a.jpg": [("cat", BOX), ("cat", [9, 9, 9, 20])], "b.jpg": []}
    assert main(["check", str(write_dataset("data", kind, images)), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == ["cat"]
    assert (
        found["splits"]["train"].items() >= {"images": 2, "instances": 1, "backgrounds": 1}.items()
    )
    assert all(p["file"] and p["record"] for p in found["problems"])
    assert [p["record"] == "leak" for p in found["problems"]] == [False, False, True]
    assert found["files"]["used"]["image"] == 4 and found["files"]["unused"] == []
    assert Image.open(found["sheet"]).width > 1000


def test_check_decodes_every_image(capsys):
    root = write_dataset("data", "coco", {"a.png": [("cat", BOX)]})
    data = (root / "val/a.png").read_bytes()
    (root / "val/a.png").write_bytes(data[:200] + data[400:])
    assert main(["check", "data"]) == 2
    assert "val/a.png: the image cannot be read" in capsys.readouterr().out


def test_an_empty_folder_is_refused(capsys):
    assert main(["check", "."]) == 2
    assert "found no COCO JSON" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "images", "objects", "problems"),
    [("bccd", [205, 87, 72], 4886, 2), ("balloon", [61, 13], 305, 0)],
)
def test_real_datasets(real_data, name, images, objects, problems):
    splits = Folder(real_data(name)).read().values()
    assert [len(split) for split in splits] == images
    assert sum(split.counts.sum() for split in splits) == objects
    assert sum(len(split.problems) for split in splits) == problems


def test_standard_coco_is_what_detectron2_reads(real_data, monkeypatch):
    root = real_data("coco")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(root.parent))
    ours = {r["image_id"]: r for r in catalog.to_dicts(catalog.load_split("coco_2017_val"))}
    stock = load_coco_json(
        f"{root}/annotations/instances_val2017.json", f"{root}/val2017", "oracle"
    )
    assert len(ours) == len(stock) == len(Folder(root).read()["val"]) == 206
    for record in stock:
        assert ours[record["image_id"]]["file_name"] == record["file_name"]
        for a, b in zip(
            ours[record["image_id"]]["annotations"], record["annotations"], strict=True
        ):
            x, y, w, h = b["bbox"]
            assert (a["bbox"], a["category_id"], a["iscrowd"]) == (
                [x, y, x + w, y + h],
                b["category_id"],
                b["iscrowd"],
            )


def test_a_benchmarks_boxes_are_not_cleaned(monkeypatch, tmp_path):
    root = write_dataset("data", "coco", {"a.jpg": [("cat", [50, 30, 80, 60])]})
    (tmp_path / "coco/annotations").mkdir(parents=True)
    (root / "val/annotations.json").rename("coco/annotations/instances_val2017.json")
    (root / "val").rename("coco/val2017")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert catalog.load_split("coco_2017_val").boxes.tolist() == [[50, 30, 80, 60]]
    assert val("coco").boxes.tolist() == [[50, 30, 64, 48]]


def test_registered_datasets_train(shapes):
    assert d2kit.register_dataset("toy", shapes) == ["toy_train", "toy_val"]
    assert MetadataCatalog.get("toy_val").thing_classes == ["disc", "square", "triangle"]
    own = [{**r, "image_id": np.int64(i)} for i, r in enumerate(DatasetCatalog.get("toy_val"))]
    DatasetCatalog.register("own", lambda: own)
    MetadataCatalog.get("own").thing_classes = ["disc", "square", "triangle"]
    assert (
        train(
            DIAGNET, None, "run", DATASETS__TRAIN="[toy_train,own]", DATASETS__TEST="[toy_val,own]"
        )
        == 0
    )
    results = load("run/results.json")
    assert list(results) == ["toy_val", "own"] and results["own"] == results["toy_val"]
