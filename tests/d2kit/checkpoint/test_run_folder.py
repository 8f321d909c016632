"""A run replaces only what d2kit wrote, and its records stay those of its own weights."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import BOX, DIAGNET, edit_json, load, train, write_dataset

import d2kit
from d2kit.checkpoint.run_folder import RunFolder
from d2kit.cli import main
from d2kit.engine import hooks

RECORDS = ["config.yaml", "results.json", "metrics.json", "report.html", "log.txt", "plan.json"]


def contents(folder):
    files = [f for f in Path(folder).rglob("*") if f.is_file() and "scores" not in f.parts]
    return {str(file): file.read_bytes() for file in files}


@pytest.mark.parametrize("name", [*RECORDS, "split.json", "inference/notes.txt"])
def test_a_users_file_is_never_replaced(name, shapes, capsys):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text('{"mine": 1}')
    before = contents("mine")
    assert train(DIAGNET, shapes, "mine") == 2
    assert f"mine/{name.split('/')[0]} would be replaced" in capsys.readouterr().err
    assert contents("mine") == before


def test_a_failed_start_gives_no_right_to_later_files(shapes):
    assert train(DIAGNET, shapes, "mine", MODEL__WEIGHTS="gone.pth") == 2
    Path("mine/notes.txt").write_text("kept")
    Path("mine/config.yaml").write_text("mine: 1")
    assert train(DIAGNET, shapes, "mine") == 2
    Path("mine/config.yaml").unlink()
    assert train(DIAGNET, shapes, "mine") == 0
    assert Path("mine/notes.txt").read_text() == "kept"


def test_a_report_replaces_only_a_report(shapes, capsys):
    assert train(DIAGNET, shapes, "run") == 0
    Path("page.html").write_text("<p>mine</p>")
    assert main(["report", "run", "--output", "page.html"]) == 2
    assert "page.html" in capsys.readouterr().err and Path("page.html").read_text() == "<p>mine</p>"
    assert main(["report", "run"]) == 0


def test_other_scorings_go_beside_the_runs_own():
    write_dataset("data", "coco", splits=("train", "val", "test"))
    write_dataset("other", "coco", {"b.jpg": [("cat", [1, 1, 20, 20])]})
    assert train(DIAGNET, "data", "run") == 0
    before, threshold = contents("run"), d2kit.Predictor("run").best_threshold
    for data, opts in [
        ("data", {"DATASETS__TEST_SPLITS": "test"}),
        ("other", {}),
        ("data", {"MODEL__WEIGHTS": "run/model_best.pth"}),
        ("data", {"INPUT__TEST_ZOOM": 2}),
    ]:
        edit_json("data/test/annotations.json", lambda d: d["annotations"][0].update(bbox=[1] * 4))
        assert train(DIAGNET, data, "run", "--eval-only", **opts) == 0
    assert contents("run") == before and d2kit.Predictor("run").best_threshold == threshold
    beside = list(Path("run/scores").iterdir())
    assert len(beside) == 4 and all("bbox" in load(path / "results.json") for path in beside)
    assert all((path / "report.html").is_file() for path in beside)


def test_the_same_data_in_another_place_is_the_runs_own():
    assert train(DIAGNET, write_dataset("data", "coco"), "run") == 0
    shutil.move("data", "moved")
    Path("run/results.json").unlink()
    assert train(DIAGNET, "moved", "run", "--eval-only") == 0
    assert Path("run/results.json").is_file() and not Path("run/scores").exists()


def test_the_best_weights_are_scored_again_on_changed_data(monkeypatch):
    scores = iter([90, 20, 10])
    monkeypatch.setattr(hooks, "headline", lambda _: next(scores))
    assert train(DIAGNET, write_dataset("data", "coco"), "run") == 0
    edit_json("data/val/annotations.json", lambda d: d["annotations"][0].update(bbox=[1, 1, 9, 9]))
    assert train(DIAGNET, "data", "run", "--resume", SOLVER__MAX_ITER=3) == 0
    best = torch.load("run/model_best.pth")
    assert (best["score"], best["iteration"]) == (20, 1)


def test_an_extended_run_that_was_stopped_has_one_set_of_weights(shapes, monkeypatch):
    assert train(DIAGNET, shapes, "run") == 0
    with monkeypatch.context() as patch:
        patch.setattr(hooks.Progress, "write", lambda *_: signal.raise_signal(signal.SIGINT))
        assert train(DIAGNET, shapes, "run", "--resume", SOLVER__MAX_ITER=9) == 130
    assert train(DIAGNET, shapes, "run", "--eval-only") == 0
    (scored,) = Path("run/scores").glob("*model_0000002*/inference/coco_instances_results.json")
    assert main(["predict", "run", str(shapes / "val"), "--output", "found"]) == 0
    predicted = [r["score"] for r in load("found/predictions.json")]
    assert predicted and predicted == [r["score"] for r in load(scored)]
    assert not Path("run/results.json").exists()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_damaged_image_stops_a_run_that_is_saved_and_continues(workers, capsys, monkeypatch):
    write_dataset("data", "coco", {f"{i}.png": [("cat", BOX)] for i in range(12)})
    opts = {"SOLVER__MAX_ITER": 6, "INPUT__MOSAIC": 0, "DATALOADER__NUM_WORKERS": workers}
    image = Path("data/train/3.png")
    intact = image.read_bytes()
    begin = RunFolder.begin

    def damage_once_checked(*arguments):
        begin(*arguments)
        image.write_bytes(intact[:200] + bytes(800) + intact[1000:])

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "begin", damage_once_checked)
        assert train(DIAGNET, "data", "run", **opts) == 2
    message = capsys.readouterr().err
    assert "3.png: the image cannot be read" in message and "saved after step" in message
    image.write_bytes(intact)
    assert train(DIAGNET, "data", "run", "--resume", **opts) == 0
    assert "Training steps 0 " not in capsys.readouterr().err
    assert train(DIAGNET, "data", "whole", **opts) == 0
    resumed, whole = (torch.load(f"{run}/model_final.pth")["model"] for run in ("run", "whole"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
