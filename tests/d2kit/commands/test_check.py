"""`d2kit check`: its sheet, odd file names, and a start without PyTorch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BOX, write_dataset
from PIL import Image

from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request


@pytest.mark.parametrize(("name", "kind"), [("sheet.jpg", "JPEG"), ("sheet.png", "PNG")])
def test_a_sheet_replaces_a_sheet(name, kind):
    write_dataset("data", "coco")
    for _ in range(2):
        assert main(["check", "data", "--sheet", name]) == 0
    assert Image.open(name).format == kind


@pytest.mark.parametrize("name", ["data/val/a.jpg", "data/val/annotations.json"])
def test_a_sheet_replaces_nothing_else(name, capsys):
    write_dataset("data", "coco")
    before = Path(name).read_bytes()
    assert main(["check", "data", "--sheet", name]) == 2
    assert name in capsys.readouterr().err and Path(name).read_bytes() == before


def test_the_default_sheet_steps_aside():
    write_dataset("data", "coco")
    Path("output").mkdir()
    Path("output/check-data.jpg").write_text("mine")
    for _ in range(2):
        assert main(["check", "data"]) == 0
    assert sorted(os.listdir("output")) == ["check-data-2.jpg", "check-data.jpg"]
    assert Path("output/check-data.jpg").read_text() == "mine"


@pytest.mark.parametrize("kind", ["voc", "yolo"])
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_name_that_is_not_utf_8(kind, options, capsys):
    images = {os.fsdecode(b"caf\xe9.jpg"): [("cat", BOX), ("cat", [9, 9, 9, 20])]}
    assert main(["check", str(write_dataset("data", kind, images)), *options]) == 0
    printed = capsys.readouterr().out
    assert r"caf\xe9" in (json.loads(printed)["problems"][0]["file"] if options else printed)


@pytest.mark.parametrize("command", [["check", "data"], ["score", "data", "results.json"]])
def test_pytorch_is_not_imported(command):
    write_dataset("data", "coco")
    Path("results.json").write_text("[]")
    script = "import sys; sys.modules['torch'] = None; from d2kit.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_it_shows_the_scale_and_the_tiles_that_training_takes(capsys):
    objects = [("cat", [x, 10, x + 20, 30]) for x in (100, 2000)]
    data = write_dataset("strips", "coco", {"a.jpg": objects}, size=(64, 3200))
    assert main(["check", str(data), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)["scale"]
    cfg = prepare(make_request(None, data, ["MODEL.WEIGHTS", ""])).cfg
    assert (shown["object_pixels"]["median"], shown["seen_pixels"], shown["tiles"]) == (20, 40, 7)
    planned = cfg.INPUT.PIXEL_SCALE, cfg.TEST.TILE, cfg.TEST.TILE_OVERLAP
    assert (shown["scale"], shown["tile"], shown["overlap"]) == planned


def test_a_spreadsheets_unicode_text_is_read():
    data = write_dataset("data", "voc", splits=["train"]) / "train"
    (data / "a.xml").unlink()
    text = "filename\txmin\tymin\txmax\tymax\tclass\r\na.jpg\t8\t8\t40\t32\tcafé\r\n"
    (data / "labels.csv").write_bytes(text.encode("utf-16"))
    assert Folder(data).read()["train"].classes == ["café"]
