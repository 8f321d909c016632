import numpy as np
import pytest
from helpers import val, write_dataset

from d2kit.evaluation import crowded, matching, scoring


@pytest.mark.parametrize("seed", range(3))
def test_an_image_in_parts_scores_and_matches_as_it_does_whole(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 360, (300, 2))
    boxes = np.concatenate([corners, rng.uniform(8, 40, (300, 2))], 1).round()
    labels = rng.integers(2, size=300)
    objects = [
        ("ab"[n], [x, y, x + w, y + h]) for n, (x, y, w, h) in zip(labels, boxes, strict=True)
    ]
    images = {"a.jpg": objects, "b.jpg": objects[:3]}
    split = val(write_dataset("data", "coco", images, ("a", "b"), size=(400, 400)))
    split.kinds[:5] = 2
    found, named = np.tile(boxes, (2, 1)) + rng.normal(0, 2, (600, 4)), rng.integers(2, size=600)
    results = [
        {
            "image_id": int(i > 590),
            "category_id": int(n),
            "bbox": box.tolist(),
            "score": rng.random(),
        }
        for i, (box, n) in enumerate(zip(found, named, strict=True))
    ]

    def outcome():
        scores = scoring.score(split, results, "bbox", 200)
        claimed = matching.match_image(split, 0, found, named, 0.5, across_classes=True)
        return scores.average_precision() | scores.average_recall(), claimed.tolist()

    whole = outcome()
    for module in (scoring, matching):
        monkeypatch.setattr(module, "MAX_PAIRS", 1000)
    monkeypatch.setattr(crowded, "_PART_SIZE", 20)
    metrics, claimed = outcome()
    assert whole[0]["AP"] > 5 and metrics == pytest.approx(whole[0], nan_ok=True)
    assert claimed == whole[1]
