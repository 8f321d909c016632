"""The figures of a report, on cases worked out by hand and against hotcoco's TIDE."""

import base64
import io
import itertools

import hotcoco
import numpy as np
import pytest
from PIL import Image

from d2kit.data.records import Kind
from d2kit.report import gallery
from d2kit.report.outcomes import Verdict

pytestmark = pytest.mark.charts

A, B, C, EMPTY = [10, 10, 50, 50], [100, 10, 140, 50], [10, 100, 50, 140], [150, 150, 190, 190]
LOOSE_B = [120, 10, 160, 50]  # IoU 1/3
PETS = {"a.png": [("cat", A), ("cat", B), ("dog", C)]}
A_AND_C = [(0, "cat", A, 0.9), (0, "dog", C, 0.9)]
SIX = {
    "class": "Cls", "location": "Loc", "both": "Both", "duplicate": "Dupe", "background": "Bkg",
    "missed": "Miss",
}  # fmt: skip
# What the mean of two classes loses. COCO takes precision at 101 recalls, of which 50 are over 0.5.
HALF_UNFOUND = 100 * 50 / 101 / 2
ONE_BETWEEN_TWO = HALF_UNFOUND / 3


@pytest.mark.parametrize(
    ("more", "kind", "cost"),
    [
        ([], "missed", HALF_UNFOUND),
        ([("dog", B, 0.8)], "class", HALF_UNFOUND),
        ([("cat", LOOSE_B, 0.8)], "location", HALF_UNFOUND),
        ([("cat", A, 0.8), ("cat", B, 0.7)], "duplicate", ONE_BETWEEN_TWO),
        ([("cat", EMPTY, 0.8), ("cat", B, 0.7)], "background", ONE_BETWEEN_TWO),
        ([("dog", LOOSE_B, 0.95), ("cat", B, 0.7)], "both", 25),
        # Its object is found already, so mending it removes it.
        ([("cat", LOOSE_B, 0.8), ("cat", B, 0.7)], "location", ONE_BETWEEN_TWO),
    ],
)
def test_one_error_has_one_kind_and_its_cost(analysed, more, kind, cost):
    costs = analysed(PETS, A_AND_C + [(0, *detection) for detection in more])[0]["error_costs"]
    assert costs["AP50"] == pytest.approx(100 - cost)
    for name in SIX:
        expected = {"count": 1, "cost": cost} if name == kind else {"count": 0, "cost": 0}
        assert costs["kinds"][name] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_costs_agree_with_hotcoco(analysed, seed):
    rng, classes = np.random.default_rng(seed), ("a", "b", "c")
    images, detections = {}, []
    for image in range(6):
        starts = rng.uniform(20, 140, (8, 2))
        boxes = np.hstack([starts, starts + rng.uniform(25, 40, (8, 2))]).round()
        images[f"{image}.png"] = objects = [(str(rng.choice(classes)), b) for b in boxes.tolist()]
        for name, box in objects:
            for _ in range(rng.integers(4)):
                moved = box + np.tile(rng.normal(0, rng.choice([2, 2, 12, 40]), 2), 2)
                said = name if rng.random() < 0.7 else rng.choice(classes)
                detections.append((image, said, moved.tolist(), rng.random()))
    analysis, evaluator = analysed(images, detections, classes)

    split = evaluator.split
    rows = [
        {"id": i + 1, "image_id": int(owner), "category_id": int(label), "area": 1, "iscrowd": 0}
        | {"bbox": [x0, y0, x1 - x0, y1 - y0]}
        for i, (owner, label, (x0, y0, x1, y1)) in enumerate(
            zip(split.owners, split.labels, split.boxes.tolist(), strict=True)
        )
    ]
    truth = hotcoco.COCO(
        {
            "images": [{"id": i, "height": 200, "width": 200, "file_name": ""} for i in range(6)],
            "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
            "annotations": rows,
        }
    )
    evaluation = hotcoco.COCOeval(truth, truth.load_res(evaluator.results), "bbox")
    evaluation.evaluate()
    expected, costs = evaluation.tide_errors(), analysis["error_costs"]
    assert costs["AP50"] == pytest.approx(evaluator.scores["bbox"].average_precision()["AP50"])
    for own, theirs in SIX.items():
        assert costs["kinds"][own]["count"] == expected["counts"][theirs]
    for own, theirs in (SIX | {"false_positives": "FP", "false_negatives": "FN"}).items():
        assert costs["kinds"][own]["cost"] == pytest.approx(100 * expected["delta_ap"][theirs]), own


def test_thresholds_counts_and_sizes(analysed):
    tiny = [160, 160, 170, 170]
    images = PETS | {"b.png": [("cat", tiny)], "c.png": []}
    more = [(0, "dog", B, 0.8), (2, "dog", A, 0.7), (1, "cat", tiny, 0.6), (2, "cat", A, 0.3)]
    analysis, _ = analysed(images, [*A_AND_C, *more, (2, "cat", B, 0.65)])
    assert analysis["threshold"] == pytest.approx(
        {"score": 0.9, "precision": 1, "recall": 1 / 2, "f1": 2 / 3}
    )
    curves = analysis["curves"]
    at = {score: rates for score, *rates in zip(*curves.values(), strict=True)}
    assert at[0.6] == [0.5, 0.75, 0.6] and at[0.61] == pytest.approx([0.4, 0.5, 4 / 9], abs=1e-4)
    assert max(at) == 0.9
    assert analysis["confusion"] == [[1, 0, 2], [0, 1, 0], [0, 0, 0]]
    counts = analysis["counts"]
    assert [counts[k] for k in ("error", "bias", "exact")] == pytest.approx([2 / 3, -2 / 3, 1 / 3])
    assert counts["least"] == pytest.approx({"score": 0.71, "error": 1 / 3})
    assert counts["by_class"] == [1, 0] and counts["pairs"] == [[0, 0], [1, 0], [3, 2]]
    assert [row["objects"] for row in analysis["by_size"]] == [1, 3, 0]
    assert analysis["by_size"][0]["tasks"]["bbox"]["AP"] == pytest.approx(100)
    assert analysis["recall_by_side"] == [
        {"side": 8, "objects": 1, "recall": 0},
        {"side": 32, "objects": 3, "recall": 2 / 3},
    ]


def test_crowds_and_difficult_objects_count_neither_way(analysed):
    detections = [*A_AND_C, (0, "cat", B, 0.95), (0, "dog", [12, 102, 20, 110], 0.95)]
    analysis, _ = analysed(PETS, detections, kinds=[Kind.OBJECT, Kind.DIFFICULT, Kind.CROWD])
    assert analysis["threshold"]["f1"] == 1 and analysis["counts"]["error"] == 0
    assert not any(kind["count"] for kind in analysis["error_costs"]["kinds"].values())
    assert analysis["gallery"] == {"with_errors": 0, "images": []}


def picture_of(entry):
    return np.array(Image.open(io.BytesIO(base64.b64decode(entry["picture"]))), int)


def test_each_verdict_has_its_colour(analysed):
    detections = [(0, "cat", A, 0.5), (0, "dog", B, 0.9), (0, "cat", EMPTY, 0.9)]
    (entry,) = analysed(PETS, detections)[0]["gallery"]["images"]
    picture, colours = picture_of(entry), np.array(list(gallery.COLOURS.values()))
    boxes = {Verdict.CORRECT: A, Verdict.WRONG_CLASS: B, Verdict.MISSED: C}
    for verdict, (x0, y0, _, y1) in (boxes | {Verdict.FALSE_ALARM: EMPTY}).items():
        edge = picture[round(1.6 * (y0 + y1)), round(3.2 * x0)]
        assert np.linalg.norm(colours - edge, axis=1).argmin() == verdict
        assert entry[verdict.name.lower()] == 1


def test_the_gallery_has_the_worst_of_each_order_within_its_size(analysed, monkeypatch):
    monkeypatch.setattr(gallery, "_IMAGES", 4)
    images = {f"{i}.png": [("cat", A), ("cat", B), ("cat", C)] for i in range(8)}
    images |= {"renamed.png": [("cat", A)], "right.png": [("cat", A)]}
    detections = [(8, "dog", A, 0.9), (9, "cat", A, 0.9)]
    found = analysed(images, detections)[0]["gallery"]
    assert found["with_errors"] == 9 and len(found["images"]) == 4
    assert "renamed.png" in [entry["file"] for entry in found["images"]]
    monkeypatch.setattr(gallery, "MAX_BYTES", sum(len(e["picture"]) for e in found["images"]) - 1)
    assert analysed(images, detections)[0]["gallery"]["images"] == found["images"][:3]


def test_of_a_large_crowd_the_part_with_the_errors_is_shown(analysed):
    places = itertools.product(range(10, 1900, 100), repeat=2)
    boxes = [[x, y, x + 10, y + 10] for x, y in places]
    detections = [(0, "cat", box, 0.9) for box in boxes if min(box) < 1700]
    analysis, _ = analysed({"a.jpg": [("cat", b) for b in boxes]}, detections, size=(2000, 2000))
    (entry,) = analysis["gallery"]["images"]
    x0, y0, x1, y1 = entry["window"]
    assert entry["missed"] == 4 and x1 - x0 == y1 - y0 == 640
    assert max(x0, y0) < 1710 and 1820 < min(x1, y1) <= 2000
