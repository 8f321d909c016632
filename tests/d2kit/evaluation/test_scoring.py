import json
import re

import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator, PascalVOCDetectionEvaluator
from detectron2.structures import Boxes, Instances
from helpers import BOX, FORMATS, box_ap, val, write_dataset
from pycocotools import mask as mask_util

from d2kit.cli import main
from d2kit.data import catalog
from d2kit.evaluation.coco import RecordsEvaluator
from d2kit.evaluation.voc import VOCEvaluator
from d2kit.ops import segmentations


def score_command(capsys, data, results):
    if isinstance(results, list):
        with open("results.json", "w") as file:
            json.dump(results, file)
        results = "results.json"
    status = main(["score", str(data), str(results), "--json"])
    output = capsys.readouterr()
    return json.loads(output.out, parse_constant=pytest.fail) if status == 0 else output.err


@pytest.mark.parametrize("task", ["bbox", "segm"])
def test_the_published_scores(real_data, capsys, task):
    root = real_data("coco-scoring")
    text = (root / "val2014_fake_eval_res.txt").read_text().split(f"type={task}")[1]
    published = [float(x) for x in re.findall(r"\] = ([\d.]+)", text)[:12]]
    found = score_command(
        capsys,
        root / "instances_val2014_100.json",
        root / f"instances_val2014_fake{task}100_results.json",
    )
    assert list(found) == [task]
    assert [round(v / 100, 3) for name, v in found[task].items() if "-" not in name] == published


def noisy_outputs(split, with_masks, images):
    """The truth, shifted, with repeats, wrong classes and scores that never tie."""
    rng = np.random.default_rng(0)
    for index in range(images):
        objects, size = split.objects(index).repeat(2), split.sizes[index].tolist()
        boxes = split.boxes[objects] + rng.normal(0, 4, (len(objects), 4))
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
        labels = np.where(rng.random(len(objects)) < 0.2, 1, split.labels[objects])
        found = Instances(
            size, pred_boxes=Boxes(torch.from_numpy(boxes)), pred_classes=torch.from_numpy(labels)
        )
        found.scores = torch.from_numpy(rng.random(len(objects)))
        if with_masks:
            bitmaps = [
                mask_util.decode(segmentations.to_rle(segmentations.parse(split.masks[j]), *size))
                for j in objects
            ]
            shifted = [np.roll(bitmap, rng.integers(4), 1) for bitmap in bitmaps]
            found.pred_masks = torch.from_numpy(np.reshape(shifted, (-1, *size)) > 0)
        yield {"image_id": split.image_ids[index]}, {"instances": found}


def run(evaluator, outputs):
    evaluator.reset()
    for record, output in outputs:
        evaluator.process([record], [output])
    return evaluator.evaluate()


def test_against_detectron2s_coco_evaluator(real_data, monkeypatch):
    root = real_data("coco")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(root.parent))
    split = catalog.load_split("coco_2017_val")
    MetadataCatalog.get("coco_oracle").set(
        json_file=str(root / "annotations/instances_val2017.json"),
        thing_classes=split.classes,
        thing_dataset_id_to_contiguous_id={
            key: i for i, key in enumerate(split.category_ids.values())
        },
    )
    stock, ours = (
        COCOEvaluator("coco_oracle", use_fast_impl=False),
        RecordsEvaluator(split, masks=True),
    )
    stock._coco_api.dataset.setdefault("info", {})
    expected, found = (run(e, noisy_outputs(split, True, len(split))) for e in (stock, ours))
    assert isinstance(ours, COCOEvaluator) and 10 < expected["segm"]["AP"] < 90
    for task in ("bbox", "segm"):
        assert found[task] == pytest.approx(expected[task], abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("year", [2007, 2012])
def test_against_detectron2s_voc_evaluator(real_data, monkeypatch, tmp_path, year):
    source, home = real_data("VOC2007"), tmp_path / f"VOC{year}"
    (home / "ImageSets/Main").mkdir(parents=True)
    for folder in ("Annotations", "JPEGImages"):
        (home / folder).symlink_to(source / folder)
    stems = (source / "ImageSets/Main/val.txt").read_text().split()[:200]
    (home / "ImageSets/Main/val.txt").write_text("\n".join(stems))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    split = catalog.load_split(f"voc_{year}_val")
    MetadataCatalog.get(f"oracle{year}").set(
        dirname=str(home), split="val", year=year, thing_classes=split.classes
    )
    evaluators = PascalVOCDetectionEvaluator(f"oracle{year}"), VOCEvaluator(split)
    expected, found = (run(e, noisy_outputs(split, False, 200))["bbox"] for e in evaluators)
    # Scores are kept to three places, and the two sorts break their ties differently.
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.05)
    assert 10 < expected["AP"] < 90


@pytest.mark.parametrize("kind", FORMATS)
def test_200_objects_all_found(kind, capsys):
    boxes = [[x, y, x + 8, y + 8] for x in range(0, 200, 10) for y in range(0, 100, 10)]
    split = val(
        write_dataset("data", kind, {"a.jpg": [("cat", b) for b in boxes]}, size=(100, 200))
    )
    assert box_ap(split, boxes) == 100
    ids = {"image_id": split.image_ids[0], "category_id": split.category_ids["cat"], "score": 0.9}
    with open("r.json", "w") as file:
        json.dump([{**ids, "bbox": [x, y, 8, 8]} for x, y, _, _ in boxes], file)
    assert main(["score", "data", "r.json"]) == 0
    output = capsys.readouterr()
    assert "up to 300 detections" in output.err and re.search(r"bbox +100.00", output.out)


def test_predictions_are_matched_by_file_and_other_splits_are_left_out(capsys):
    common = {"image_id": "x", "category_id": 9, "category_name": "cat"}
    right = {**common, "file_name": "data/val/a.jpg", "bbox": [8, 8, 32, 24], "score": 0.5}
    other = {**common, "file_name": "data/train/a.jpg", "bbox": [0, 0, 5, 5], "score": 0.9}
    assert score_command(capsys, write_dataset("data", "coco"), [other, right])["bbox"]["AP"] == 100
    assert "b.jpg" in score_command(capsys, "data", [{**right, "file_name": "b.jpg"}])


@pytest.mark.parametrize("kind", FORMATS)
def test_no_predictions(kind, capsys):
    assert score_command(capsys, write_dataset("data", kind), [])["bbox"]["AP"] == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 5}, "image 5"),
        ({"category_id": 0}, "category 0"),
        ({"bbox": [1, 2]}, "bbox"),
        ({"bbox": None}, "neither"),
    ],
)
def test_results_that_do_not_fit_are_refused(change, cause, capsys):
    result = {"image_id": 1, "category_id": 1, "bbox": BOX, "score": 1} | change
    message = score_command(capsys, write_dataset("data", "coco"), [result])
    assert "results.json" in message and cause in message
