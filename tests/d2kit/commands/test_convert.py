"""`d2kit convert`: round trips, and what it refuses to write over."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import BOX, FORMATS, write_dataset
from PIL import Image
from pycocotools import mask as mask_util
from pycocotools.coco import COCO
from scipy import ndimage

from d2kit.cli import main
from d2kit.data.folders import Folder

CLASSES = ["no", "007", "a & <b>", "猫: #1"]
NAMES = ["a/0.png", "b/0.png", "b/0.jpg", "été 1.jpg", "x.jpg.png", "classes.png", "train.png"]


def random_dataset(rng, masks):
    """COCO with awkward names, and the truth of val as results, in order of the images' widths."""
    truth = []
    for split in ("train", "val"):
        content = {"images": [], "annotations": []}
        content["categories"] = [{"id": 3 * i, "name": name} for i, name in enumerate(CLASSES)]
        for number, name in enumerate(NAMES):
            height, width = int(rng.integers(30, 60)), 40 + number
            (path := Path("data", split, name)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 255, (height, width, 3), np.uint8)).save(path)
            content["images"].append({"id": f"i{number}", "file_name": name})
            for _ in range(number % 4):
                shape = {"bbox": [*rng.uniform(0, 14, 2), *rng.uniform(1, 15, 2)]}
                if masks:  # in several pieces, with holes
                    blobs = ndimage.gaussian_filter(rng.normal(size=(height, width)), 1.5) > 0
                    blobs[: rng.integers(1, 12)] = blobs[:, : rng.integers(1, 12)] = False
                    rle = mask_util.encode(np.asfortranarray(blobs, np.uint8))
                    shape["bbox"] = mask_util.toBbox(rle).tolist()
                    shape["segmentation"] = {**rle, "counts": rle["counts"].decode()}
                label = int(rng.integers(len(CLASSES)))
                ids = {"image_id": f"i{number}", "category_id": 3 * label}
                content["annotations"].append(ids | shape)
                if split == "val":
                    truth.append((width, {"category_name": CLASSES[label], **shape}))
        Path("data", split, "annotations.json").write_text(json.dumps(content))
    return truth


@pytest.mark.parametrize("seed", range(6))
def test_each_round_trip_scores_100(seed, capsys):
    rng, masks, source = np.random.default_rng(seed), seed % 2 == 1, "data"
    truth = random_dataset(rng, masks)
    for step, kind in enumerate([*rng.permutation(FORMATS), "coco"]):
        polygons = ["--polygons"] if kind == "coco" and seed > 2 else []
        assert main(["convert", source, "--as", kind, "--output", f"out{step}", *polygons]) == 0
        source, masks = f"out{step}", masks and kind != "voc"
        splits = Folder(source).read()
        assert [(len(split), split.problems) for split in splits.values()] == [(len(NAMES), [])] * 2
        files = dict(zip(splits["val"].sizes[:, 1].tolist(), splits["val"].files, strict=True))
        common = {"image_id": 0, "category_id": 0, "score": 1}
        results = [{"file_name": files[width], **common, **shape} for width, shape in truth]
        Path("results.json").write_text(json.dumps(results))
        assert main(["score", source, "results.json", "--json"]) == 0
        scores = {task: own["AP"] for task, own in json.loads(capsys.readouterr().out).items()}
        assert scores == {"bbox": 100} | ({"segm": 100} if masks else {})


def test_pycocotools_reads_it_and_polygons_cover_the_same_pixels():
    truth = random_dataset(np.random.default_rng(0), masks=True)
    assert main(["convert", "data", "--as", "coco", "--polygons", "--output", "out"]) == 0
    coco = COCO("out/annotations/instances_val.json")
    for annotation, (_, wanted) in zip(coco.anns.values(), truth, strict=True):
        assert isinstance(annotation["segmentation"], list)
        assert np.array_equal(coco.annToMask(annotation), mask_util.decode(wanted["segmentation"]))


@pytest.mark.parametrize("kind", FORMATS)
def test_several_datasets_and_a_name_that_is_not_utf_8(kind):
    write_dataset("cats", "voc", {os.fsdecode(b"caf\xe9.jpg"): [("cat", BOX)]})
    write_dataset("dogs", "yolo", {"a.jpg": [("dog", [3, 3, 4, 4])]}, ("dog",))
    assert main(["convert", "cats", "dogs", "--as", kind, "--output", "out"]) == 0
    split = Folder("out").read()["val"]
    found = {
        split.classes[i]: box
        for i, box in zip(split.labels, split.boxes.round(2).tolist(), strict=True)
    }
    assert found == {"cat": BOX, "dog": [3, 3, 4, 4]}


def test_a_folder_in_use_is_refused_and_a_copy_inside_the_data_is_not_read(capsys):
    write_dataset("data", "voc")
    before = sorted(Path("data").rglob("*"))
    assert main(["convert", "data", "--as", "coco", "--output", "data"]) == 2
    assert "is in use" in capsys.readouterr().err and sorted(Path("data").rglob("*")) == before
    assert main(["convert", "data", "--as", "coco", "--output", "data/copy"]) == 0
    assert (Folder("data").format, Folder("data/copy").format) == ("VOC", "COCO")
