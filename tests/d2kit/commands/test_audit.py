import json
from pathlib import Path

import numpy as np
import pytest
from helpers import DIAGNET, edit_json, train

from benchmarks.label_errors import score, write_spoiled
from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.data.synthetic import write_shapes
from d2kit.engine import auditing
from d2kit.report.audit import Detections, find_errors


def nearly_right(split, rng):
    """A good model's detections: each object a little off, and weak boxes anywhere."""
    for objects in map(split.objects, range(len(split))):
        junk = np.sort(rng.uniform(0, 96, (5, 2, 2)), 1).reshape(5, 4)
        yield Detections(
            np.concatenate([split.boxes[objects] + rng.normal(0, 0.7, (len(objects), 4)), junk]),
            np.concatenate([rng.uniform(0.5, 0.95, len(objects)), rng.uniform(0, 0.05, 5)]),
            np.concatenate([split.labels[objects], rng.integers(3, size=5)]),
        )


@pytest.mark.parametrize("seed", range(3))
def test_planted_errors_come_first_and_are_named(seed):
    data = write_shapes(Path("data"), 200, 1, (96, 128))
    write_spoiled(data, Path("spoiled"), seed)
    true, spoiled = (Folder(name).read()["train"] for name in ("data", "spoiled"))
    detections = list(nearly_right(true, np.random.default_rng(seed)))
    assert all(finding.score < 0.5 for finding in find_errors("train", true, detections))

    findings = sorted(find_errors("train", spoiled, detections), key=lambda f: -f.score)
    planted = json.loads(Path("spoiled/.planted.json").read_text())
    rows = [finding.as_json(spoiled) for finding in findings[: len(planted) + 2]]
    assert float(score(planted, rows)["named"].rstrip("%")) >= 90


def test_no_image_is_judged_by_a_model_that_trained_on_it(monkeypatch, capsys):
    data = write_shapes(Path("data"), 7, 2, (96, 128))
    hostile = "<script>alert(1)</script>"

    def spoil(content):
        content["categories"][0]["name"] = hostile
        first = content["annotations"][0]
        first["category_id"] = 1
        content["annotations"].append(first | {"id": 99, "bbox": [x + 0.5 for x in first["bbox"]]})

    for split in ("train", "val"):
        edit_json(data / split / "annotations.json", spoil)
    assert train(DIAGNET, data, "run") == 0
    seen, judged = {}, []
    fit, detect = auditing._train, auditing._detect

    def recorded_fit(plan, split):
        detector = fit(plan, split)
        seen[detector] = set(split.files)
        return detector

    def recorded_detect(detector, split):
        trained_on = seen.get(detector, {str(f.absolute()) for f in data.glob("train/*.jpg")})
        assert trained_on.isdisjoint(split.files)
        judged.extend(split.files)
        return detect(detector, split)

    monkeypatch.setattr(auditing, "_train", recorded_fit)
    monkeypatch.setattr(auditing, "_detect", recorded_detect)
    capsys.readouterr()
    assert main(["audit", "run", "data", "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert len(judged) == len(set(judged)) == 9
    assert ("duplicate", "val") in {(finding["kind"], finding["split"]) for finding in findings}
    page = Path("run/audit.html").read_text()
    assert hostile not in page and "&lt;script&gt;" in page

    Path("mine.html").write_text("mine")
    assert main(["audit", "run", "data", "--output", "mine.html"]) == 2
