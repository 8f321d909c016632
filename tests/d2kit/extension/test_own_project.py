"""A project of the user's own on d2kit's trainer."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from detectron2.modeling import ROI_HEADS_REGISTRY
from helpers import APN, DEFAULT, edit_json, load, train, train_args, write_dataset

import d2kit
from d2kit.checkpoint.files import read_checkpoint
from d2kit.checkpoint.run_folder import RunFolder
from d2kit.config import extensions

OWN = {
    "MODEL__ROI_HEADS__NAME": "BrightnessHeads",
    "MODEL__BRIGHTNESS__WEIGHT": 0.5,
    "INPUT__BRIGHTNESS_UNIT": 255,
    "DATALOADER__MAPPER": "brightness_mapper",
    "SOLVER__HOOKS": ["LossRecorder"],
}


def run_script(arguments, monkeypatch):
    """Its registrations end with the test."""
    for registry in (ROI_HEADS_REGISTRY, d2kit.MAPPER_REGISTRY, d2kit.HOOK_REGISTRY):
        others = {name: entry for name, entry in registry if entry.__module__ != "__main__"}
        monkeypatch.setattr(registry, "_obj_map", others)
    monkeypatch.setattr(extensions, "_KEY_ADDERS", [])
    monkeypatch.setattr(sys, "argv", arguments)
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(Path(__file__).with_name("own_project.py")), run_name="__main__")
    return stop.value.code


def test_own_keys_head_mapper_and_hook_train_resume_and_predict(shapes, monkeypatch, capsys):
    assert train(APN, shapes, "plain", SOLVER__MAX_ITER=1) == 0
    opts = OWN | {"MODEL__WEIGHTS": "plain"}
    assert run_script(train_args(APN, shapes, "run", **opts), monkeypatch) == 0
    assert "start afresh: roi_heads.brightness" in capsys.readouterr().err
    before = read_checkpoint(Path("run/model_final.pth"))
    longer = train_args(APN, shapes, "run", "--resume", **opts, SOLVER__MAX_ITER=3)
    assert run_script(longer, monkeypatch) == 0

    after, key = read_checkpoint(Path("run/model_final.pth")), "roi_heads.brightness.weight"
    first, later = (x["hooks"]["LossRecorder"]["losses"] for x in (before, after))
    assert len(first) == 2 and later[:-1] == first and min(later) > 0
    assert not torch.equal(before["model"][key], after["model"][key])
    assert [x["recorded"] for x in RunFolder("run").metric_records() if "recorded" in x][-1] == 3
    assert list(load("run/results.json")) == ["bbox", "segm"]
    found = d2kit.Predictor("run")(shapes / "val/val0001.jpg")["instances"]
    assert found.image_size == (96, 128)

    monkeypatch.setattr(extensions, "_KEY_ADDERS", [])
    with pytest.raises(d2kit.UserError, match="BRIGHTNESS.*d2kit.register_config"):
        d2kit.Predictor("run")


def test_the_default_model_trains_through_a_mapper_on_rle_masks(capsys):
    def add_rle(data):
        data["annotations"][0]["segmentation"] = {"size": [48, 64], "counts": [400, 900, 1772]}

    for file in write_dataset("data", "coco").rglob("annotations.json"):
        edit_json(file, add_rle)
    assert train(DEFAULT, "data", "run", DATALOADER__MAPPER="DatasetMapper") == 0
    assert "some masks are RLE" in capsys.readouterr().err
    assert list(load("run/results.json")) == ["bbox", "segm"]


@pytest.mark.parametrize("key", ["DATALOADER__MAPPER", "SOLVER__HOOKS"])
def test_a_name_that_is_not_registered_is_refused(key, shapes, capsys):
    assert train(APN, shapes, "run", **{key: "Mine"}) == 2
    assert "names Mine, which is not registered" in capsys.readouterr().err
