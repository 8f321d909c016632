import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import APN, DIAGNET, RESNET_18, load, pairs, tiny, train, write_dataset

from d2kit.checkpoint.loading import load_weights
from d2kit.checkpoint.weights import Weights, read_weights
from d2kit.cli import main
from d2kit.config import load_config
from d2kit.modeling.building import build_model
from d2kit.utils.errors import UserError

FPN = {"MODEL__BACKBONE__NAME": "build_resnet_fpn_backbone"}
FEW = {"MODEL__ROI_HEADS__SCORE_THRESH_TEST": 0}


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("name", ["w.pkl", "w.pth"])
def test_a_checkpoint_runs_no_code(name):
    with open(name, "wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"model": MakesAFolder()}, file)
    with pytest.raises(UserError, match=rf"{name}: would run code \(posix.mkdir"):
        read_weights(name)
    assert not Path("ran").exists()


def test_damaged_and_newer_checkpoints_are_explained():
    torch.save({"format_version": 99}, "new.pth")
    with pytest.raises(UserError, match="new.pth: has format 99"):
        read_weights("new.pth")
    Path("cut.pth").write_bytes(Path("new.pth").read_bytes()[:100])
    with pytest.raises(UserError, match="cut.pth: is damaged"):
        read_weights("cut.pth")


@pytest.mark.parametrize(
    ("name", "config", "opts"),
    [
        ("resnet18", APN, []),
        ("resnet101", "apn/mask_rcnn_R_101_APN_1x.yaml", []),
        ("resnext101_32x8d", "apn/mask_rcnn_X_101_32x8d_APN_1x.yaml", []),
        ("darknet53", "diagnet/diagnet_D_53_coco.yaml", []),
    ],
)
def test_timm_weights_compute_what_they_do_in_timm(name, config, opts):
    source = timm.create_model(name, zero_init_last=False).eval()
    for module in source.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.running_var.uniform_(1, 4)
            module.running_mean.normal_(std=0.1)
    model, x = build_model(load_config(config, opts)).eval(), torch.randn(1, 3, 64, 64)
    load_weights(model, Weights(name, source.state_dict(), "timm", network=source), True)
    with torch.no_grad():
        torch.testing.assert_close(
            model.pretrained_part()(x)["res5"], source.forward_features(x), rtol=1e-3, atol=1e-4
        )


def test_a_deeper_networks_weights_are_refused():
    weights = Weights("resnet34", timm.create_model("resnet34").state_dict(), "timm")
    with pytest.raises(UserError, match="res2.2.conv1.weight is not in the model"):
        load_weights(build_model(load_config(APN)), weights, fine_tune=True)


def test_a_zoo_style_fpn_starts_apn_with_the_same_detections(shapes, capsys):
    few = FEW | RESNET_18
    zoo = {
        "INPUT__FORMAT": "BGR",
        "MODEL__PIXEL_MEAN": [103.53, 116.28, 123.675],
        "MODEL__PIXEL_STD": [1.0] * 3,
    }
    assert train(APN, shapes, "fpn", **FPN, **zoo, **few) == 0
    arrays = {key: value.numpy() for key, value in read_weights("fpn").state.items()}
    Path("zoo.pkl").write_bytes(
        pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol=2)
    )

    assert train(APN, shapes, "apn", "--eval-only", MODEL__WEIGHTS="zoo.pkl", **few) == 2
    assert "Set MODEL.WEIGHTS_CONFIG" in capsys.readouterr().err
    source = {
        "MODEL__WEIGHTS": "zoo.pkl",
        "MODEL__WEIGHTS_CONFIG": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    }
    assert train(APN, shapes, "apn", "--eval-only", INPUT__FORMAT="RGB", **source) == 2
    assert "INPUT.FORMAT is RGB, but must be BGR: zoo.pkl" in capsys.readouterr().err
    assert train(APN, shapes, "apn", "--eval-only", **source, **few) == 0
    before, after = (load(f"{run}/inference/coco_instances_results.json") for run in ("fpn", "apn"))
    assert len(before) == 50
    np.testing.assert_allclose(
        *([[r["score"], *r["bbox"]] for r in rs] for rs in (before, after)), atol=1e-2
    )


@pytest.mark.parametrize("neck", ["build_resnet_fpn_backbone", "build_resnet_apn_backbone"])
def test_pixel_statistics_in_an_old_checkpoint_must_be_the_configs(neck):
    source = build_model(
        load_config(APN, ["MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone"])
    ).network
    model = build_model(load_config(APN, ["MODEL.BACKBONE.NAME", neck]))
    state = source.state_dict() | {"pixel_mean": source.pixel_mean, "pixel_std": source.pixel_std}
    load_weights(model, Weights("old.pth", state), fine_tune=False)
    assert torch.equal(
        model.network.backbone.fpn_output2.weight, source.backbone.fpn_output2.weight
    )
    state["pixel_std"] = torch.ones(3, 1, 1)
    with pytest.raises(UserError, match=r"old.pth: The weights need MODEL.PIXEL_STD \[1.0, 1.0"):
        load_weights(model, Weights("old.pth", state), fine_tune=False)
    state["pixel_std"] = source.pixel_std * 1.0005
    with pytest.raises(UserError, match="PIXEL_STD"):
        load_weights(model, Weights("old.pth", state), fine_tune=False)


def test_scoring_refuses_no_weights_and_other_weights(shapes, capsys):
    assert train(DIAGNET, shapes, "run") == 0
    cats = write_dataset("cats", "coco")
    for config, data, weights, cause in [
        (DIAGNET, shapes, "", "no trained weights"),
        (DIAGNET, shapes, "timm://resnet18.a1_in1k", "no trained weights"),
        (APN, shapes, "run", "does not fit"),
        (DIAGNET, cats, "run", "the model knows ['disc', 'square', 'triangle']"),
    ]:
        assert train(config, data, "other", "--eval-only", MODEL__WEIGHTS=weights) == 2
        assert cause in capsys.readouterr().err and not Path("other/results.json").exists()


@pytest.mark.parametrize("config", [APN, DIAGNET])
def test_fine_tuning_replaces_the_class_layers_and_says_so(config, shapes, capsys):
    assert train(config, shapes, "first") == 0
    assert train(config, write_dataset("cats", "voc"), "second", MODEL__WEIGHTS="first") == 0
    assert "start afresh" in capsys.readouterr().err
    first, second = (
        read_weights(run).state["backbone.bottom_up.stem.conv1.weight"]
        for run in ("first", "second")
    )
    assert torch.equal(first, second)


def test_a_moved_run_is_scored_by_its_own_config(shapes):
    assert (
        main(["train", "--config-file", DIAGNET, "--data", str(shapes), *pairs(tiny(DIAGNET))]) == 0
    )
    shutil.move("output/diagnet_R_18-shapes", "moved")
    results = load("moved/results.json")
    Path("moved/results.json").unlink()
    assert main(["train", "--config-file", "moved/config.yaml", "--eval-only"]) == 0
    assert load("moved/results.json") == results


def test_scoring_refuses_other_anchors_and_box_scales_and_fine_tuning_takes_them(shapes, capsys):
    assert train(APN, shapes, "run") == 0
    results = Path("run/results.json").read_bytes()
    changes = {
        "MODEL.ANCHOR_GENERATOR.SIZES": [[8], [16], [32], [64], [128]],
        "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": [1.0] * 4,
        "MODEL.ROI_HEADS.IN_FEATURES": ["p3", "p4"],
    }
    for key, value in changes.items():
        assert train(APN, shapes, "run", "--eval-only", **{key: value}) == 2
        assert f"was trained with {key}" in capsys.readouterr().err
        assert Path("run/results.json").read_bytes() == results
    assert train(APN, shapes, "tuned", MODEL__WEIGHTS="run", **changes) == 0
