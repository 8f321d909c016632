import csv
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import APN, box_ap, load, train, write_wad
from pycocotools import mask as mask_util

from d2kit.config import load_config
from d2kit.data import catalog
from d2kit.data.augment import Augmenter
from d2kit.data.folders import Folder
from d2kit.data.formats import wad_index
from d2kit.data.records import Kind
from d2kit.evaluation.submission import write_wad_csv
from d2kit.ops import segmentations
from d2kit.utils.errors import UserError


def decode_submission(path, size):
    """By the competition's rule alone: row-major runs from 0, each as "start length|"."""
    for row in csv.DictReader(Path(path).read_text().splitlines()):
        flat = np.zeros(size[0] * size[1], np.uint8)
        assert row["EncodedPixels"].endswith("|")
        for run in row["EncodedPixels"].split("|")[:-1]:
            start, length = map(int, run.split(" "))
            flat[start : start + length] = 1
        assert flat.sum() == int(row["PixelCount"])
        yield row, flat.reshape(size)


def label_of(image_file):
    return image_file.replace("train_color", "train_label").replace(".jpg", "_instanceIds.png")


@pytest.mark.parametrize("seed", range(5))
def test_instances_are_the_labels_pixels(seed):
    values = np.uint16([255, 255, 33000, 33001, 36000, 37000, 40005, 65535, 162])
    label = np.random.default_rng(seed).choice(values, (4, 6)).repeat(3, 0).repeat(2, 1)
    ignored, seen = np.zeros(label.shape, bool), set()
    for instance in wad_index.instances(label):
        mask = (
            mask_util.decode(segmentations.to_rle(segmentations.parse(instance.mask), *label.shape))
            > 0
        )
        ys, xs = mask.nonzero()
        assert (instance.box, instance.area) == (
            (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1),
            len(xs),
        )
        if instance.class_id == wad_index.IGNORED:
            ignored |= mask
        else:
            assert (
                np.array_equal(mask, label == instance.value)
                and instance.class_id == instance.value // 1000
            )
            seen.add(instance.value)
    assert seen == set(label.ravel().tolist()) & {33000, 33001, 36000, 40005}
    assert np.array_equal(ignored, np.isin(label, [65535, 162]))


def test_videos_and_their_two_cameras_stay_together(monkeypatch, tmp_path):
    root = write_wad("wad", videos=9)
    (listing, *_) = sorted(root.glob("train_video_list/*"))
    listing.write_text(listing.read_text() + "x\\170101_0_Camera_5.jpg\tx\\y.png\n")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    splits = {name: catalog.load_split(f"wad_2018_{name}") for name in ("train", "val", "test")}
    videos = [{image_id[:11] for image_id in splits[name].image_ids} for name in ("train", "val")]
    assert [len(split) for split in splits.values()] == [28, 8, 2]
    assert (len(videos[0]), len(videos[1]), videos[0] & videos[1]) == (7, 2, set())
    assert [p.severity for p in splits["train"].problems] == ["warning"] and not splits[
        "test"
    ].labelled


def test_ignore_regions_count_neither_for_nor_against():
    split = Folder(write_wad("wad")).read()["val"]
    first = split.objects(0)[0]
    found, label, inside = split.boxes[first].tolist(), split.labels[first], [123, 93, 127, 96]
    assert box_ap(split, [inside, found], label) == box_ap(split, [found], label)
    assert box_ap(split, [[0, 0, 4, 3], found], label) < box_ap(split, [found], label)

    cfg = load_config(
        APN, ["INPUT.MIN_SIZE_TRAIN", [96], "INPUT.HSV", [0] * 3, "INPUT.RANDOM_FLIP", "none"]
    )
    sample = Augmenter(cfg, split)(0, np.random.default_rng(0), False)
    assert (sample.image[-4:, -6:] == np.round(cfg.MODEL.PIXEL_MEAN)).all()
    assert len(sample.boxes) == (split.kinds[split.objects(0)] == Kind.OBJECT).sum()


def test_the_index_is_reused_and_notices_changes(monkeypatch):
    root = write_wad("wad")
    before = Folder(root).read(["val"])["val"]
    with monkeypatch.context() as patch:
        patch.setattr(wad_index, "_index_frame", None)
        assert np.array_equal(Folder(root).read(["val"])["val"].boxes, before.boxes)

    label = label_of(before.files[0])
    stat = os.stat(label)
    cv2.imwrite(label, np.full((96, 128), 38000, np.uint16))
    os.utime(label, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = Folder(root).read(["val"])["val"]
    assert (
        after.boxes[after.objects(0)].tolist() == [[0, 0, 128, 96]]
        and after.classes[after.labels[0]] == "truck"
    )

    cv2.imwrite(label, np.zeros((96, 128), np.uint8))
    with pytest.raises(
        UserError, match="_instanceIds.png: a label must have one channel of 16 bits"
    ):
        Folder(root).read(["val"])["val"].raise_errors()


def test_the_submission_round_trips():
    bitmaps = np.random.default_rng(0).random((6, 9, 13)) < np.reshape(
        [0, 0.05, 0.3, 0.6, 0.95, 1], (6, 1, 1)
    )
    rles = mask_util.encode(np.asfortranarray(bitmaps.transpose(1, 2, 0), np.uint8))
    results = [
        {
            "image_id": "=a",
            "category_id": 33,
            "score": 0.5,
            "segmentation": {**r, "counts": r["counts"].decode()},
        }
        for r in rles
    ]
    write_wad_csv(Path("s.csv"), results)
    rows, decoded = zip(*decode_submission("s.csv", (9, 13)), strict=True)
    assert list(rows[0]) == ["ImageId", "LabelId", "PixelCount", "Confidence", "EncodedPixels"]
    assert np.array_equal(decoded, bitmaps[1:]) and rows[0]["ImageId"] == "'=a"


def test_training_scores_by_class_and_writes_a_submission():
    opts = {"DATASETS__TEST_SPLITS": "[val,test]", "MODEL__ROI_HEADS__SCORE_THRESH_TEST": 0}
    assert train(APN, write_wad("wad"), "run", **opts) == 0
    assert all("AP-tricycle" in load("run/results.json")[task] for task in ("bbox", "segm"))
    results = load("run/inference/test/coco_instances_results.json")
    expected = [(r, mask) for r in results if (mask := mask_util.decode(r["segmentation"])).any()]
    assert expected
    for (row, mask), (result, wanted) in zip(
        decode_submission("run/inference/test/submission.csv", (96, 128)), expected, strict=True
    ):
        assert (row["ImageId"], int(row["LabelId"])) == (result["image_id"], result["category_id"])
        assert np.array_equal(mask, wanted) and result["category_id"] in wad_index.CLASSES.values()
