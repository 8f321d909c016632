"""`d2kit score` matches results to the right images and classes, or says that it cannot."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from helpers import BOX, FORMATS, write_dataset

from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.evaluation.file_matching import match_files

FOUND = {"bbox": [8, 8, 32, 24], "score": 0.9}
CATS = {f"{i}.jpg": [("cat", BOX)] for i in range(4)}


def named(file, name="cat"):
    return {"image_id": 0, "category_id": 9, "category_name": name, "file_name": str(file), **FOUND}


@pytest.fixture
def score(capsys):
    """Returns the AP, or None for a refusal, and the messages."""

    def run(results, data="data"):
        Path("results.json").write_text(json.dumps(results))
        status = main(["score", data, "results.json", "--json"])
        output = capsys.readouterr()
        assert status in (0, 2)
        return json.loads(output.out)["bbox"]["AP"] if status == 0 else None, output.err

    return run


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("home", ["data", "/moved/away"])
def test_files_of_another_split_are_refused(kind, home, score):
    write_dataset("data", kind, CATS)
    below = "images/" if kind == "yolo" else ""
    train, val = ([named(f"{home}/{s}/{below}{name}") for name in CATS] for s in ("train", "val"))
    ap, message = score(train)
    assert ap is None and "none of its files" in message
    assert score(val) == (100, "")
    ap, message = score(train + val)
    assert ap == 100 and "4 files" in message


def test_another_split_is_told_without_its_labels(score):
    write_dataset("data", "coco", CATS)
    results = [named(f"data/train/{name}") for name in CATS]
    assert score(results, "data/val/annotations.json")[0] is None


def test_copies_match_by_name_and_other_pictures_are_named(score):
    write_dataset("data", "coco", CATS, splits=("val",))
    shutil.copytree("data/val", "copies")
    results = [named(f"copies/{name}") for name in CATS]
    assert score(results) == (100, "")
    shutil.copy("copies/1.jpg", "copies/0.jpg")
    assert "not copies" in score(results)[1]


def test_bare_names_that_fit_two_splits_are_scored_with_a_warning(score):
    write_dataset("data", "coco", CATS)
    ap, message = score([named(name) for name in CATS])
    assert ap == 100 and "another split" in message


def test_many_files_of_one_name_match_quickly():
    folder = Folder(write_dataset("data", "coco"))
    files = [f"/new/clip{i}/0.png" for i in range(5000)]
    names = [f"/old/clip{i}/0.png" for i in range(5000)]
    start = time.process_time()
    matches = match_files({name: name for name in names}, files, folder)
    assert time.process_time() - start < 5
    assert matches == {name: i for i, name in enumerate(names)}


@pytest.mark.parametrize(("kind", "first_id", "shift"), [("yolo", 0, 1), ("coco", 1, -1)])
def test_category_ids_that_are_off_by_one(kind, first_id, shift, score):
    classes = ("cat", "dog", "owl")
    labels = [0, 0, 1, 1] if shift > 0 else [1, 1, 2, 2]
    images = {f"{i}.jpg": [(classes[label], BOX)] for i, label in enumerate(labels)}
    ids = Folder(write_dataset("data", kind, images, classes)).read()["val"].image_ids
    right = [
        {"image_id": image, "category_id": first_id + label, **FOUND}
        for image, label in zip(ids, labels, strict=True)
    ]
    assert score(right) == (100, "")
    wrong = [result | {"category_id": result["category_id"] + shift} for result in right]
    ap, message = score(wrong)
    assert ap is None and "category ids seem to be one too" in message
    ap, message = score(wrong[:2])  # One class alone may be a weak model's mistake.
    assert ap == 0 and "category ids seem to be one too" in message


def test_image_ids_that_are_off_by_one(score):
    images = {f"{i}.jpg": [("cat", [12 * i, 0, 12 * i + 10, 10])] for i in range(4)}
    write_dataset("data", "yolo", images)
    results = [
        {"image_id": i + 1, "category_id": 0, "bbox": [12 * i, 0, 10, 10], "score": 1}
        for i in range(3)
    ]
    assert "image ids seem to be one too high" in score(results)[1]


def test_unknown_class_names(score):
    write_dataset("data", "coco", CATS)
    right, wrong = ([named(f"data/val/{f}", name) for f in CATS] for name in ("cat", "Cat"))
    ap, message = score(wrong)
    assert ap is None and "Did you mean cat?" in message
    ap, message = score(right + wrong)
    assert ap == 100 and "4 detections are left out" in message


def test_most_images_without_entries(score):
    write_dataset("data", "coco", CATS)
    results = [named(f"data/val/{name}") for name in CATS]
    assert "3 of the 4 scored images" in score(results[:1])[1]
    assert score(results[:3])[1] == ""


@pytest.mark.parametrize("kind", ["voc", "yolo"])
def test_a_name_that_is_not_utf_8(kind, score):
    write_dataset("data", kind, {os.fsdecode(b"caf\xe9.jpg"): [("cat", BOX)]})
    split = Folder("data").read()["val"]
    assert score([named(Path(split.files[0]).with_name(r"caf\xe9.jpg"))]) == (100, "")
    ids = {"image_id": r"caf\xe9", "category_id": split.category_ids["cat"]}
    assert score([ids | FOUND]) == (100, "")
