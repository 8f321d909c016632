"""Run folders that d2kit 0.1 (commit 75bbe94) wrote.

The archive has a very narrow ResNet under each quick config, trained for 150 steps on ``shapes``,
and the detections with which that commit ended two more steps of the APN run.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from helpers import APN, DIAGNET, load, pairs
from PIL import Image

import d2kit
from d2kit.cli import main
from d2kit.commands.reproduce import runs
from d2kit.commands.reproduce.manifest import load_table

pytestmark = pytest.mark.charts

DETECTIONS = "inference/coco_instances_results.json"
each_run = pytest.mark.parametrize(("run", "config"), [("apn", APN), ("diagnet", DIAGNET)])


@pytest.fixture(autouse=True)
def released(isolated):
    shutil.unpack_archive(Path(__file__).with_name("runs_0.1.tar.xz"), filter="data")


def assert_same_detections(found, expected):
    def table(results):
        return [[r["category_id"], 100 * r["score"], *r["bbox"]] for r in results]

    assert len(expected) > 10
    np.testing.assert_allclose(table(found), table(expected), atol=0.05)


@each_run
def test_it_predicts_and_exports(run, config, shapes):
    expected = load(Path(run, DETECTIONS))
    assert main(["predict", run, str(shapes / "val"), "--output", "found"]) == 0
    assert_same_detections(load("found/predictions.json"), expected)
    threshold = load(Path(run, "inference/analysis.json"))["threshold"]["score"]
    assert d2kit.Predictor(run).best_threshold == threshold

    photo = shapes / "val/val0001.jpg"
    assert main(["export", run, "--output", "model.onnx", "--images", str(photo)]) == 0
    session = onnxruntime.InferenceSession("model.onnx")
    scores = session.run(None, {"image": np.asarray(Image.open(photo))})[1]
    assert scores[:2].tolist() == pytest.approx([r["score"] for r in expected[:2]], abs=2e-3)


@each_run
def test_it_scores_and_reports(run, config, shapes):
    expected = load(Path(run, "results.json"))
    for file in (config, f"{run}/config.yaml"):
        found = d2kit.train(file, shapes, ["OUTPUT_DIR", run], eval_only=True)
        for task in expected:
            assert found[task]["AP"] == pytest.approx(expected[task]["AP"], abs=0.01)
    assert main(["report", run]) == 0
    assert f"{expected['bbox']['AP']:.1f}" in Path(run, "report.html").read_text()


def test_it_resumes_as_that_release_did(shapes):
    d2kit.train("apn/config.yaml", shapes, ["SOLVER.MAX_ITER", 152], resume=True)
    assert_same_detections(load(Path("apn", DETECTIONS)), load("apn-after-152-steps.json"))


def test_it_resumes_under_the_packaged_config(shapes):
    before = load("diagnet/results.json")["bbox"]["AP"]
    opts = ["OUTPUT_DIR", "diagnet", "SOLVER.MAX_ITER", 152]
    after = d2kit.train(DIAGNET, shapes, opts, resume=True)["bbox"]["AP"]
    assert after == pytest.approx(before, abs=1)
    steps = [
        json.loads(x)["iteration"] for x in Path("diagnet/metrics.json").read_text().splitlines()
    ]
    assert steps[0] == 0 and steps[-1] == 152


def test_a_table_finds_it_by_its_config(shapes):
    Path("tables/runs").mkdir(parents=True)
    folder = Path("diagnet").rename("tables/runs/any-name")
    stored = (folder / "config.yaml").read_text()
    (folder / "config.yaml").write_text(stored.replace("/data/shapes", str(shapes)))
    resnet = {"DEPTH": 50, "WIDTH_PER_GROUP": 2, "RES2_OUT_CHANNELS": 8, "STEM_OUT_CHANNELS": 8}
    net = {"OUT_CHANNELS": 8, "EMBED_DIM": 4, "GRIDS": [4, 4, 2], "HEAD.CLS_DIM": 8}
    solver = {"AMP.ENABLED": False, "IMS_PER_BATCH": 4, "BASE_LR": 0.01, "BACKBONE_LR_FACTOR": 1}
    opts = {"MODEL.WEIGHTS": "", "INPUT.LETTERBOX": 128, "TEST.DETECTIONS_PER_IMAGE": 10}
    opts |= {"SOLVER.MAX_ITER": 150, "MODEL.DIAGNET.HEAD.BOX_DIM": 8}
    for prefix, values in (("MODEL.RESNETS", resnet), ("MODEL.DIAGNET", net), ("SOLVER", solver)):
        opts |= {f"{prefix}.{key}": value for key, value in values.items()}
    rows = [{"name": "row", "config": DIAGNET, "opts": opts}]
    Path("own.yaml").write_text(yaml.safe_dump({"title": "", "metrics": ["bbox/AP"], "rows": rows}))

    def found(**changes):
        options = runs.Options(Path("tables"), str(shapes), pairs(changes))
        return runs.plan(load_table("own.yaml"), options)["row"][0].folder

    assert found() == found() == folder
    assert folder not in (found(SEED=1), found(**{"TEST.DETECTIONS_PER_IMAGE": 100}))
