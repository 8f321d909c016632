"""Tables, label images, pre-labels, tracks and streams, held against predictions.json."""

import csv
import re
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import DIAGNET, load, train
from PIL import Image
from pycocotools import mask as mask_util

import d2kit
from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.engine.predicting import Outputs, predict
from d2kit.ops import segmentations


@pytest.fixture(scope="module")
def predictor(run):
    return d2kit.Predictor(run)


@pytest.fixture(autouse=True)
def photos(learned_data):
    shutil.copytree(learned_data / "val", "in", ignore=shutil.ignore_patterns("*.json"))


def rows(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def likely(predictor):
    assert predict(predictor, ["in"], Path("plain"), Outputs(pictures=False)) == 0
    results = [r for r in load("plain/predictions.json") if r["score"] >= predictor.best_threshold]
    assert results
    return results


def test_tables_and_label_images(predictor, monkeypatch):
    monkeypatch.setattr(predictor, "classes", ["=1+1", 'a,"b"', "猫"])
    has_masks, expected = predictor.detector.cfg.MODEL.MASK_ON, likely(predictor)
    outputs = Outputs(pictures=False, tables=True, label_images=has_masks)
    assert predict(predictor, ["in"], Path("out"), outputs) == 0
    detections, counts = rows("out/detections.csv"), rows("out/counts.csv")
    assert [row["class"] for row in counts[:3]] == ["'=1+1", 'a,"b"', "猫"] and len(counts) == 18
    assert Counter({(r["file"], r["class"]): int(r["count"]) for r in counts}) == Counter(
        (row["file"], row["class"]) for row in detections
    )
    for row, result in zip(detections, expected, strict=True):
        box = [float(row[name]) for name in ("x", "y", "width", "height")]
        assert row["file"] == result["file_name"] and box == pytest.approx(result["bbox"], abs=0.01)
        if has_masks:
            labels = np.array(Image.open(f"out/{Path(row['file']).stem}.labels.png"))
            mask, number = mask_util.decode(result["segmentation"]) > 0, int(row["id"])
            assert labels.dtype == np.uint16 and int(row["area"]) == mask.sum()
            assert np.array_equal(labels == number, mask & (labels >= number))
            assert labels[mask].min() > 0 and labels[mask].max() <= number


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_prelabels_are_the_likely_detections(predictor, format):
    expected = []
    for result in likely(predictor):  # One object gets one label.
        others = [r["bbox"] for r in expected if r["file_name"] == result["file_name"]]
        if not others or mask_util.iou([result["bbox"]], others, [0] * len(others)).max() <= 0.9:
            expected.append(result)
    assert predict(predictor, ["in"], Path("next"), Outputs(False, dataset=format)) == 0
    split = Folder("next").read(["train"], held_out=[])["train"]
    assert len(split) == 6 and [split.classes[i] for i in split.labels] == [
        result["category_name"] for result in expected
    ]
    for box, blob, result in zip(split.boxes, split.masks, expected, strict=True):
        if "segmentation" in result and format != "voc":
            polygon = segmentations.to_rle(segmentations.parse(blob), 96, 128)
            assert mask_util.iou([polygon], [result["segmentation"]], [0])[0, 0] > 0.85
        else:
            assert [*box[:2], *(box[2:] - box[:2])] == pytest.approx(result["bbox"], abs=1)
    with pytest.raises(d2kit.UserError, match="in the way"):
        predict(predictor, ["in"], Path("next"), Outputs(False, dataset=format))


def write_pan(name, frames=6):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    for shift in range(frames):
        writer.write(np.roll(cv2.imread("in/val0001.jpg"), shift, 1))
    writer.release()


def test_label_train_prelabel_correct_retrain(run, learned_data, capsys):
    write_pan("in/clip.avi", 2)
    assert main(["predict", str(run), "in", "--as", "yolo", "--output", "next"]) == 0
    (label,) = Path("next").rglob("clip_000001.txt")
    label.write_text("0 0.5 0.5 0.2 0.2\n")
    assert main(["check", "next"]) == 0
    capsys.readouterr()
    assert train(DIAGNET, learned_data, "again", "--data", "next") == 0
    counts = re.findall(r"(?:train|val): (\d+) images", capsys.readouterr().err)
    assert sum(map(int, counts)) == 30 + 8


def test_tracks_are_counted_once(run, predictor):
    write_pan("clip.avi")
    command = ["predict", str(run), "clip.avi", "--output", "out", "--threshold", "0.1"]
    assert main([*command, "--track", "--csv"]) == 0
    results = load("out/predictions.json")
    lengths = Counter(result["track_id"] for result in results)
    assert max(lengths.values()) == 6
    assert sum(int(row["count"]) for row in rows("out/counts.csv")) == len(lengths)
    streamed = list(predictor.stream("clip.avi", threshold=0.1, track=True))
    assert [output["time"] for output in streamed] == pytest.approx(np.arange(6) / 10)
    assert [i for o in streamed for i in predictor.to_supervision(o).tracker_id] == [
        result["track_id"] for result in results
    ]


def test_a_stream_gives_what_calls_give(predictor, caplog):
    Path("in/broken.jpg").write_text("no")
    outputs = list(predictor.stream(Path("in"), threshold=0.1))
    assert len(outputs) == 6 and "broken.jpg" in caplog.text
    for output in outputs:
        called = predictor(output["file_name"], threshold=0.1)["instances"]
        torch.testing.assert_close(output["instances"].scores, called.scores, atol=1e-3, rtol=0)
        names = predictor.to_supervision(output)["class_name"].tolist()
        assert names == [predictor.classes[i] for i in called.pred_classes]
    with pytest.raises(d2kit.UserError, match="gone"):
        predictor.stream("gone")


@pytest.mark.parametrize(
    "flags", [["--track"], ["--as", "coco", "--csv"], ["--no-pictures", "--labels", "none"]]
)
def test_a_flag_that_would_do_nothing_is_refused(run, flags, capsys):
    assert main(["predict", str(run), "in", "--output", "out", *flags]) == 2
    assert flags[-2 if flags[-1] == "none" else -1] in capsys.readouterr().err
