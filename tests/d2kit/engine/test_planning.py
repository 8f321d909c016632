"""What a user gives takes effect or is refused; the rest is planned, shown and stored."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import APN, DIAGNET, RESNET_18, load, prepared, train, write_dataset

import d2kit
from d2kit.checkpoint.weights import read_weights
from d2kit.cli import main
from d2kit.config import flatten, get_cfg, load_settings
from d2kit.data.statistics import SplitStatistics, Statistics
from d2kit.engine.planning import Machine, Needs, make_plan
from d2kit.utils.errors import UserError


def plan_of(config, *opts, scored_images=10):
    split, scored = (
        SplitStatistics(
            np.full((images, 2), 100), np.full(50, 30), np.arange(50) % 10, False, False
        )
        for images in (2500, scored_images)
    )
    settings, data = load_settings(config, opts), Statistics(["cat"], [1], split, scored)
    before = copy.deepcopy(settings)
    plan = make_plan(settings, data, Needs(), Machine("cpu", 2))
    assert settings == before
    return plan


def test_the_plan_accounts_for_every_change_and_is_final():
    plan, asked = plan_of(APN), load_settings(APN).values
    planned = flatten(plan.cfg)
    changed = {key for key in planned if planned[key] != asked[key]}
    assert changed - {change.key for change in plan.changes} <= {
        "MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS",  # unused
        "OUTPUT_DIR",  # chosen before the plan
    }
    with pytest.raises(AttributeError):
        plan.cfg.SEED = 1


@pytest.mark.parametrize(
    ("key", "number"),
    [
        ("DATALOADER.NUM_WORKERS", -1),
        ("INPUT.TEST_ZOOM", 0),
        ("SOLVER.CHECKPOINT_PERIOD", 0),
        ("TEST.EVAL_PERIOD", -1),
    ],
)
def test_auto_asks_for_a_planned_value(key, number):
    assert plan_of(APN, key, "auto").cfg == plan_of(APN, key, number).cfg == plan_of(APN).cfg
    assert flatten(plan_of(APN, key, 2).cfg)[key] == 2


@pytest.mark.parametrize(("images", "period"), [(13, 500), (400, 834), (1000, 2500)])
def test_a_large_validation_split_is_scored_less_often(images, period):
    opts = ["SOLVER.MAX_ITER", 2500, "SOLVER.IMS_PER_BATCH", 2]
    assert period == plan_of(APN, *opts, scored_images=images).cfg.TEST.EVAL_PERIOD


def test_a_value_in_a_users_file_is_kept_or_refused():
    Path("own.yaml").write_text(f"_BASE_: {APN}\nSOLVER: {{MAX_ITER: 90000}}")
    assert plan_of("own.yaml").cfg.SOLVER.EPOCHS == 0
    Path("own.yaml").write_text(f"_BASE_: {APN}\nMODEL: {{MASK_ON: true}}")
    with pytest.raises(UserError, match="own.yaml: MODEL.MASK_ON is True, but must be False"):
        plan_of("own.yaml")


@pytest.mark.parametrize(
    ("config", "key", "value", "hint"),
    [
        (APN, "MODEL.TIMM.NAME", "convnext_tiny", "does not read it"),
        (DIAGNET, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.5, "DIAGNET.HEAD.SCORE_THRESH_TEST?"),
        (DIAGNET, "INPUT.MIN_SIZE_TEST", 640, "INPUT.LETTERBOX"),
        (DIAGNET, "MODEL.MASK_ON", True, "does not read it"),
        (DIAGNET, "MODEL.DIAGNET.DIAGONAL.ALPHA", 2, "does not read it"),
        (DIAGNET, "MODEL.APN.FUSION", "add", "does not read it"),
        (DIAGNET, "SOLVER.STEPS", [5], "WarmupCosineLR"),
        (DIAGNET, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE", 3, "ENABLED is false"),
        (DIAGNET, "GLOBAL.HACK", 5, "does not support"),
    ],
)
def test_a_key_without_effect_is_refused(config, key, value, hint, shapes):
    with pytest.raises(UserError, match=f"{key} would have no effect") as error:
        prepared(config, shapes, **{key: value})
    assert hint in str(error.value)


def test_a_shared_base_file_may_hold_other_models_keys(shapes, capsys):
    Path("base.yaml").write_text(f"_BASE_: {DIAGNET}\nMODEL: {{ROI_MASK_HEAD: {{NUM_CONV: 2}}}}")
    Path("leaf.yaml").write_text("_BASE_: base.yaml")
    assert train("leaf.yaml", shapes, "run") == 0
    assert "no effect on this run: MODEL.ROI_MASK_HEAD.NUM_CONV" in capsys.readouterr().err
    assert train("base.yaml", shapes, "other") == 2


def test_a_key_of_another_detectron2_takes_effect_or_is_refused():
    Path("own.yaml").write_text(f"_BASE_: {APN}\nMODEL: {{ROI_BOX_HEAD: {{USE_FED_LOSS: true}}}}")
    if "USE_FED_LOSS" in get_cfg().MODEL.ROI_BOX_HEAD:
        assert load_settings("own.yaml")["MODEL.ROI_BOX_HEAD.USE_FED_LOSS"]
    else:
        with pytest.raises(UserError, match="USE_FED_LOSS needs Detectron2's main branch"):
            load_settings("own.yaml")


def test_data_is_named_once(shapes, capsys):
    assert train(DIAGNET, shapes, "run", "--data", "other") == 2
    assert "other: no such folder" in capsys.readouterr().err
    assert train(DIAGNET, shapes, "run", DATASETS__TEST="coco_2017_val") == 2
    assert "both name the data" in capsys.readouterr().err
    assert train(DIAGNET, shapes, "run", DATASETS__TEST_SPLITS="[val, test]") == 2
    assert "has no test split" in capsys.readouterr().err


def test_the_plan_is_printed_reported_and_the_start_of_all_later_use(capsys):
    data = write_dataset("data", "voc")
    opts = {"INPUT__LETTERBOX": 96, "MODEL__ROI_HEADS__SCORE_THRESH_TEST": 0}
    assert train(APN, data, "run", **opts) == 0
    for text in (capsys.readouterr().err, Path("run/report.html").read_text()):
        assert "MODEL.MASK_ON" in text and "the data has no masks" in text
    detections = load("run/inference/coco_instances_results.json")
    Path("run/inference/coco_instances_results.json").unlink()

    bare = ["train", "--config-file", APN, "OUTPUT_DIR", "run"]
    assert main([*bare, "--eval-only"]) == 0
    assert detections and load("run/inference/coco_instances_results.json") == detections
    assert main([*bare, "--resume", "SOLVER.MAX_ITER", "3"]) == 0
    plan = read_weights("run").plan
    assert plan.cfg.INPUT.LETTERBOX == 96 and "MODEL.MASK_ON" in {c.key for c in plan.changes}
    bare[2] = "apn/recommended_R_50.yaml"
    assert main([*bare, "--resume"]) == 2
    assert "was not trained with recommended_R_50.yaml" in capsys.readouterr().err


def test_a_scaled_batch_is_scaled_once(shapes):
    assert train(DIAGNET, shapes, "run", "--batch-size", "1", SOLVER__BASE_LR=0.002) == 0
    first = read_weights("run").plan.cfg.SOLVER
    assert (
        train(DIAGNET, shapes, "run", "--batch-size", "1", "--resume", SOLVER__BASE_LR=0.002) == 0
    )
    assert first.MAX_ITER == 4 and first == read_weights("run").plan.cfg.SOLVER


def test_weights_whose_pixel_settings_are_unknown_are_refused(shapes, capsys):
    assert train(DIAGNET, shapes, "run") == 0
    torch.save({"model": read_weights("run").state}, "plain.pth")
    for flags in ([], ["--eval-only"]):
        assert train(DIAGNET, shapes, "new", *flags, MODEL__WEIGHTS="plain.pth") == 2
        assert "Set MODEL.WEIGHTS_CONFIG" in capsys.readouterr().err
    named = {"MODEL__WEIGHTS": "plain.pth", "MODEL__WEIGHTS_CONFIG": "run/config.yaml"}
    assert train(DIAGNET, shapes, "new", **named) == 0


def test_weights_of_a_network_that_only_looks_like_a_resnet_are_refused(
    shapes, monkeypatch, capsys
):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create(name, zero_init_last=False))
    assert train(APN, shapes, "run", MODEL__WEIGHTS="timm://resnet18", **RESNET_18) == 0
    wide = "apn/mask_rcnn_R_50_APN_1x.yaml"
    assert train(wide, shapes, "other", MODEL__WEIGHTS="timm://resnetaa50") == 2
    assert "computes something else" in capsys.readouterr().err


def test_a_predictors_options_take_effect_or_are_refused(shapes):
    assert train(DIAGNET, shapes, "run", MODEL__DIAGNET__HEAD__SCORE_THRESH_TEST=0) == 0
    predictor = d2kit.Predictor("run", opts=["TEST.DETECTIONS_PER_IMAGE", 3])
    image = torch.zeros(40, 50, 3, dtype=torch.uint8)
    assert len(predictor(image)["instances"]) == 3
    with pytest.raises(UserError, match=r"not \(3, 40, 50\)"):
        predictor(image.permute(2, 0, 1))
    for key in ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "SOLVER.BASE_LR"):
        with pytest.raises(UserError, match=f"{key} would have no effect"):
            d2kit.Predictor("run", opts=[key, 0.5])


HOST = """
import ctypes, logging, sys, warnings
import detectron2.engine, matplotlib.figure, scipy.sparse, timm
import torch._dynamo, torch.utils.tensorboard
import d2kit.utils.process
d2kit.utils.process.ctypes = None  # Tuning the allocator would now fail.
filters, logger = list(warnings.filters), logging.getLogger("d2kit")
d2kit.Predictor("run")(sys.argv[1])
d2kit.train("run/config.yaml", opts=["SOLVER.MAX_ITER", 3], resume=True)
assert warnings.filters == filters, [f for f in warnings.filters if f not in filters]
assert logger.propagate and not logger.handlers
"""


def test_python_calls_leave_their_host_as_it_was(shapes):
    assert train(DIAGNET, shapes, "run") == 0
    command = [sys.executable, "-c", HOST, shapes / "val/val0001.jpg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
