import csv
import statistics
import time
import zipfile
from pathlib import Path

import pytest
import yaml
from helpers import DIAGNET, edit_json, load, pairs, start, tiny, write_dataset

from d2kit.cli import main
from d2kit.commands.reproduce import runs
from d2kit.commands.reproduce.manifest import load_table, packaged_tables
from d2kit.commands.reproduce.model_facts import million_parameters
from d2kit.config.validation import validate

pytestmark = pytest.mark.charts

MANIFEST = {
    "title": "Own <table>",
    "metrics": ["bbox/AP50", "bbox/AP"],
    "seeds": 2,
    "submission": "coco_2017_test-dev",
    "per_class": "bbox",
    "sweep": "weight",
    "figures": ["ap_by_iou", "losses", "diagonal_maps"],
    "side_by_side": ["plain", "diagonal"],
    "rows": [
        {"name": "plain", "config": DIAGNET, "paper": {"bbox/AP50": 50}, "x": 0},
        {
            "name": "diagonal",
            "config": DIAGNET,
            "opts": {"MODEL.DIAGNET.DIAGONAL.WEIGHT": 1},
            "versus": "plain",
            "paper_gain": {"bbox/AP50": 2},
            "x": 1,
        },
        {"name": "=quoted", "paper": {"bbox/AP50": 60}},
    ],
}


def figures(folder):
    return {
        (r["row"], r["metric"]): r
        for r in csv.DictReader(Path(folder, "table.csv").read_text().splitlines())
    }


class InProcess:
    """Stands in for Popen, to spare each run its imports."""

    started = []

    def __init__(self, command, stderr):
        self.started.append(command)
        self.returncode = main(command[3:])
        stderr.write(b"d2kit: refused" * bool(self.returncode))

    def poll(self):
        return self.returncode


def test_a_table_survives_an_interruption_and_skips_what_is_finished(monkeypatch):
    Path("own.yaml").write_text(yaml.safe_dump(MANIFEST))
    write_dataset("data", "coco", splits=("train", "val", "test"))
    edit_json("data/test/annotations.json", lambda data: data.pop("annotations"))
    opts = pairs(tiny(DIAGNET) | {"SOLVER.MAX_ITER": 20, "SOLVER.CHECKPOINT_PERIOD": 2})
    command, folder = (
        ["reproduce", "own.yaml", "--data", "data", *opts],
        Path("output/tables/own-data"),
    )

    process = start(command)
    while not list(Path().glob("output/tables/runs/*/model_*.pth")):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)
    process.terminate()
    assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode == 130
    assert [figures(folder)[row, "bbox/AP"]["status"] for row in ("plain", "diagonal")] == [
        "interrupted",
        "not run",
    ]

    monkeypatch.setattr(runs.subprocess, "Popen", InProcess)
    assert main(command) == 0
    assert len(InProcess.started) == 2 * 2 + 2  # and a submission for each row
    assert main(command) == 0 and len(InProcess.started) == 6

    found, page = figures(folder), (folder / "table.md").read_text()
    scores = {
        row: [
            load(folder / line.split("`")[1] / "results.json")["bbox"]["AP50"]
            for line in page.splitlines()
            if line.startswith(f"- {row}") and "submission" not in line
        ]
        for row in ("plain", "diagonal")
    }
    plain, gain = found["plain", "bbox/AP50"], found["diagonal", "bbox/AP50 gain over plain"]
    mean = statistics.mean(scores["plain"])
    assert [float(plain[k]) for k in ("paper", "ours", "difference", "spread")] == pytest.approx(
        [50, mean, mean - 50, statistics.stdev(scores["plain"])], abs=1e-3
    )
    assert float(gain["difference"]) == pytest.approx(
        statistics.mean(scores["diagonal"]) - mean - 2, abs=1e-3
    )
    assert found["'=quoted", "bbox/AP50"]["status"] == "quoted from the paper"
    assert (
        "not the table's own data" in page
        and "Own \\<table>" in page
        and ("plain", "bbox/AP-cat") in found
    )
    pictures = {
        "scores.png",
        "sweep.png",
        "ap_by_iou.png",
        "loss_diagonal.png",
        "loss_detection.png",
        "diagonal_maps.jpg",
        "detections.jpg",
    }
    assert pictures < {file.name for file in folder.iterdir()}
    (archive, _) = Path().glob("output/tables/runs/*/submission/inference/*.zip")
    assert (
        zipfile.ZipFile(archive).namelist()
        == [f"{archive.stem}.json"]
        == ["detections_test-dev2017_d2kit_results.json"]
    )


def test_a_failed_row_says_why(shapes):
    Path("own.yaml").write_text(yaml.safe_dump({**MANIFEST, "seeds": 1}))
    assert (
        main(
            [
                "reproduce",
                "own.yaml",
                "--data",
                str(shapes),
                "--rows",
                "plain",
                "MODEL.WEIGHTS",
                "gone.pth",
            ]
        )
        == 1
    )
    assert (
        figures("output/tables/own-shapes")["plain", "bbox/AP"]["status"]
        == "failed: gone.pth: no such checkpoint"
    )


@pytest.mark.parametrize("file", packaged_tables(), ids=lambda file: file.stem)
def test_packaged_manifests_describe_valid_runs(file):
    table = load_table(file.stem)
    planned = [run for own in runs.plan(table, runs.Options(Path())).values() for run in own]
    for run in planned:
        validate(run.cfg)
    assert len({run.folder for run in planned}) == len(planned) > 1


def test_tables_share_runs_and_count_parameters():
    def first_run(name, row):
        table = load_table(name)
        table.rows = [r for r in table.rows if r.name == row]
        return runs.plan(table, runs.Options(Path()))[row][0]

    assert first_run("apn-2", "apn-r50-1x").folder == first_run("apn-4", "conv-1x").folder
    assert million_parameters(first_run("diagnet-1", "yolov1").cfg) == pytest.approx(281, abs=1.5)
    assert million_parameters(first_run("diagnet-2", "mask-rcnn").cfg) == pytest.approx(44, abs=0.5)


def test_listing_and_mistakes(capsys):
    assert main(["reproduce", "--list"]) == 0
    listing = capsys.readouterr().out
    lines = {words[0]: words for words in map(str.split, listing.splitlines()) if words}
    # Two runs each of 90,000 steps at 78 ms and of 1,440,000 at 14.4 ms.
    assert lines["apn-3"][-2:] == ["3,060,000", "15"]
    # 135 epochs of 16,551 images at 899 a second: once for two rows, and twice for the other four.
    assert lines["diagnet-1"][-1] == "7"
    assert lines["small-apn-4-masks"][-4:] == ["give", "--data", "24", "7,080"]
    assert "datasets/README.md" in listing and "estimates" in listing
    assert main(["reproduce", "diagnet1"]) == 2
    assert "Did you mean diagnet-1?" in capsys.readouterr().err
    assert main(["reproduce", "apn-3"]) == 2
    assert "d2kit download coco" in capsys.readouterr().err
    assert main(["reproduce", "apn-3", "--no-train"]) == 0
    assert {row["status"] for row in figures("output/tables/apn-3").values()} == {"not run"}


def test_a_run_is_not_reused_once_its_labels_are_edited(monkeypatch):
    rows = [{"name": "plain", "config": DIAGNET}]
    Path("own.yaml").write_text(yaml.safe_dump({"title": "", "metrics": ["bbox/AP"], "rows": rows}))
    write_dataset("data", "coco")
    monkeypatch.setattr(runs.subprocess, "Popen", InProcess)
    monkeypatch.setattr(InProcess, "started", [])
    command = ["reproduce", "own.yaml", "--data", "data", *pairs(tiny(DIAGNET))]
    assert main(command) == main(command) == 0 and len(InProcess.started) == 1
    edit_json(
        "data/train/annotations.json", lambda d: d["annotations"][0].update(bbox=[1, 1, 9, 9])
    )
    assert main(command) == 0 and len(InProcess.started) == 2
    assert len(list(Path().glob("output/tables/runs/*/results.json"))) == 2
    assert main([*command, "MODEL.RPN.NMS_THRESH", "0.5"]) == 2
