"""predict, Predictor, report and export, on runs that have learned."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import BOX, DIAGNET, ROOT, load, train, write_dataset
from PIL import Image
from pycocotools import mask as mask_util

import d2kit
from d2kit.cli import main
from d2kit.config import load_config
from d2kit.evaluation.file_scoring import score_file
from d2kit.modeling.building import build_model
from d2kit.ops.neighbours import iou
from d2kit.report.explain import stage_weights


def assert_scores_as_the_run(run, data, predictions):
    expected, found = load(run / "results.json"), score_file(data, Path(predictions))
    assert expected["bbox"]["AP"] > 3 and list(found) == list(expected)
    for task in expected:
        assert found[task]["AP"] == pytest.approx(expected[task]["AP"], abs=0.1)


def test_predictions_from_a_moved_run_score_as_the_run_did(run, learned_data):
    shutil.copytree(run, "moved")
    assert (
        main(["predict", "moved", str(learned_data / "val"), "--output", "out", "--explain"]) == 0
    )
    assert_scores_as_the_run(run, learned_data, "out/predictions.json")
    assert (
        Image.open("out/val0001.jpg").size == (128, 96)
        and Image.open("out/val0001.jpg.neck.jpg").width > 900
    )
    assert {(r["category_id"], r["category_name"]) for r in load("out/predictions.json")} <= {
        (1, "disc"),
        (2, "square"),
        (3, "triangle"),
    }


def test_every_form_of_image_gives_the_same_objects(run, learned_data):
    predictor, path = d2kit.Predictor(run), learned_data / "val/val0001.jpg"
    bgr = np.asarray(Image.open(path))[..., ::-1]
    first = predictor(path)["instances"]
    tall = np.zeros((300, 40, 3), np.uint8)
    for output in predictor([tall, str(path), Image.open(path), bgr, tall])[1:4]:
        torch.testing.assert_close(
            output["instances"].pred_boxes.tensor, first.pred_boxes.tensor, atol=1e-2, rtol=0
        )
    assert len(first) and (not first.has("pred_masks") or first.pred_masks.shape[1:] == (96, 128))
    above = d2kit.Predictor(run, threshold=first.scores[2].item())(path)["instances"]
    assert torch.equal(above.scores, first.scores[first.scores >= first.scores[2]])
    assert predictor([]) == []
    assert torch.equal(predictor(bgr / 255)["instances"].scores, first.scores)


def test_bad_files_equal_names_and_inputs_in_the_way(run, learned_data, capsys):
    for name in ("in/a/1.jpg", "in/b/1.jpg", "in/b/1.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(learned_data / "val/val0001.jpg").save(name)
    Path("in/a/0.jpg").write_text("broken")
    for _ in range(2):  # The second call finds the first's pictures inside its input.
        assert (
            main(["predict", str(run), "in/a/*.jpg", "in", "gone.jpg", "--output", "in/out"]) == 1
        )
        message = capsys.readouterr().err
        assert "in/a/0.jpg" in message and "gone.jpg" in message
        assert {str(f.relative_to("in/out")) for f in Path("in/out").rglob("*.jpg")} == {
            "a/1.jpg",
            "b/1.jpg",
            "b/1.png.jpg",
        }
        assert len({r["image_id"] for r in load("in/out/predictions.json")}) == 3

    before = Path("in/a/1.jpg").read_bytes()
    for source in ("in/a/1.jpg", "in/b/1.jpg"):
        assert main(["predict", str(run), source, "--output", "in/a"]) == 2
    assert (
        "would be overwritten" in capsys.readouterr().err
        and Path("in/a/1.jpg").read_bytes() == before
    )


def test_video(run, learned_data):
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    for file in sorted(learned_data.glob("val/*.jpg")):
        writer.write(cv2.imread(str(file)))
    writer.release()
    assert main(["predict", str(run), "clip.avi", "--output", "out"]) == 0
    assert {r["frame"] for r in load("out/predictions.json")} == set(range(6))
    drawn = cv2.VideoCapture("out/clip.avi.mp4")
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (6, 10)


def test_stage_weights_start_as_fpns():
    model = build_model(load_config("quick/apn_R_18.yaml", ["MODEL.APN.ATTENTION", False]))
    neck = model.network.backbone
    with torch.no_grad():
        assert np.array_equal(stage_weights(neck, {}), np.triu(np.ones((4, 4))))


def test_the_onnx_file_scores_as_the_run_did(run, learned_data):
    assert main(["export", str(run), "--output", "model.onnx"]) == 0
    session, results = onnxruntime.InferenceSession("model.onnx"), []
    ids = json.loads(session.get_modelmeta().custom_metadata_map["category_ids"])
    for number, file in enumerate(sorted(learned_data.glob("val/*.jpg")), 1):
        boxes, scores, classes, *masks = session.run(None, {"image": np.asarray(Image.open(file))})
        for i, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
            result = {"image_id": number, "category_id": ids[classes[i]], "score": float(scores[i])}
            results.append({**result, "bbox": [x0, y0, x1 - x0, y1 - y0]})
            if masks:
                rle = mask_util.encode(np.asfortranarray(masks[0][i]))
                results[-1]["segmentation"] = {**rle, "counts": rle["counts"].decode()}
    Path("onnx.json").write_text(json.dumps(results))
    assert_scores_as_the_run(run, learned_data, "onnx.json")

    shutil.copy(file, "photo.jpg")
    snippet, static, in_tiles = (
        s
        for s in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/export.md").read_text())
        if "onnxruntime" in s
    )
    exec(snippet, names := {})
    assert np.array_equal(names["boxes"], boxes)

    size = d2kit.Predictor(run).detector.preprocess.whole([names["image"]])[0]["images"].shape[1:3]
    assert (
        main(["export", str(run), "--output", "static.onnx", "--static", "--size", *map(str, size)])
        == 0
    )
    exec(static, names := {})
    likely = scores > names["metadata"]["best_threshold"] + 0.05
    assert likely.any() and len(names["boxes"]) <= (scores > 0.1).sum()
    assert all(iou(names["boxes"], box).max() > 0.9 for box in boxes[likely])

    # The image in a corner of a larger one is found where it is.
    Image.fromarray(np.pad(Image.open(file), [(150, 20), (200, 20), (0, 0)], "edge")).save(
        "photo.jpg"
    )
    exec(in_tiles, names := {})
    found = np.array([box for box, _, _ in names["found"]])
    assert iou(found, boxes[0] + [200, 150, 200, 150]).max() > 0.5


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_whole_and_self_contained(run):
    page, analysis = Page(run / "report.html"), load(run / "inference/analysis.json")
    for heading in (
        "Loss",
        "AP during training",
        "AP by class",
        "Precision and recall",
        "Confusion matrix",
        "Best score threshold",
        "Worst images",
        "PyTorch",
        "BASE_LR: 0.0015",
    ):
        assert heading in page.text
    assert all(a["src"].startswith("data:") for _, a in page.tags if "src" in a) and not any(
        "href" in a for _, a in page.tags
    )
    matrix, best = np.array(analysis["confusion"]), analysis["threshold"]
    assert matrix[:-1].sum(1).tolist() == analysis["objects"]
    assert matrix.trace() / matrix[:, :-1].sum() == pytest.approx(best["precision"])


def test_names_stay_text_and_runs_compare():
    name = '<script>alert("$\\x$")</script>'
    write_dataset("data", "coco", {"<img src=x>.jpg": [(name, BOX)]}, (name,))
    nothing_found = {"MODEL__DIAGNET__HEAD__SCORE_THRESH_TEST": 1}
    assert train(DIAGNET, "data", "a", SOLVER__BASE_LR=0.002, **nothing_found) == 0
    assert train(DIAGNET, "data", "b", SOLVER__BASE_LR=0.007) == 0
    shutil.rmtree("data")
    assert main(["report", "a", "b"]) == 0
    for page in (Page("a/report.html"), Page("report.html")):
        assert name in page.text and "<img src=x>.jpg" in page.text
        assert "script" not in {tag for tag, _ in page.tags} and all(
            a.get("src") != "x" for _, a in page.tags
        )
    assert re.search(r"SOLVER.BASE_LR\s*0.002\s*0.007", Page("report.html").text)
