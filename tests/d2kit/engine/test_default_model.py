"""The default model, and any model on a frozen or a timm trunk, from data to export."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    APN,
    DEFAULT,
    DIAGNET,
    RESNET_18,
    load,
    pairs,
    prepared,
    tiny,
    train,
    write_dataset,
)

import d2kit
from d2kit.checkpoint.weights import read_weights
from d2kit.cli import main
from d2kit.engine import hooks
from d2kit.engine.trainer import Trainer
from d2kit.modeling.batched import PaddedDiagNet, PaddedRCNN
from d2kit.utils.files import cache_dir

pytestmark = pytest.mark.usefixtures("seeded_timm")
TWO_PHASES = {"SOLVER__MAX_ITER": 10, "SOLVER__TUNE__BLOCKS": 2, "SOLVER__TUNE__FROM": 0.6}
SMALL = ["--backbone", "test_vit", "INPUT.LETTERBOX", "128", "MODEL.FOUNDATION.CHANNELS", "32"]
SMALL += ["INPUT.SPAN", "1"]


def weights(run):
    return read_weights(run).state


def test_without_a_config_it_learns_masks_and_is_used_like_any_run(shapes, capsys):
    command = ["train", "--data", str(shapes), *SMALL, "SOLVER.IMS_PER_BATCH", "4"]
    assert main([*command, "SOLVER.MAX_ITER", "60", "SOLVER.TUNE.BLOCKS", "0"]) == 0
    assert "Caching the features of 12 views" in capsys.readouterr().err
    run, val = "output/default-shapes", str(shapes / "val")
    results = load(f"{run}/results.json")
    assert results["bbox"]["AP50"] > 20 and results["segm"]["AP50"] > 20
    assert d2kit.train(data=shapes, eval_only=True)["segm"]["AP"] == results["segm"]["AP"]
    assert main(["predict", run, val, "--output", "found", "--explain"]) == 0
    assert main(["export", run, "--output", "model.onnx"]) == 0
    assert "It matches PyTorch" in capsys.readouterr().err
    cats = write_dataset("cats", "voc")
    assert d2kit.train(data=cats, opts=["MODEL.WEIGHTS", run, "SOLVER.MAX_ITER", 1]).keys() == {
        "bbox"
    }


def test_the_second_phase_tunes_the_last_blocks_at_rates_that_fall_with_depth(shapes):
    trainer = Trainer(prepared(DEFAULT, shapes, **TWO_PHASES))
    depths, moved = trainer.model.pretrained_depths(), {}
    start = {parameter: parameter.detach().clone() for parameter in depths}

    class Watch(hooks.HookBase):
        def after_step(self):
            moved[trainer.iter] = {depths[p] for p in depths if not torch.equal(p, start[p])}

    trainer.run([Watch()])
    assert (moved[5], moved[6], moved[9]) == (set(), {0, 1}, {0, 1})
    groups = [group for group in trainer.state.optimizers[0].param_groups if group["pretrained"]]
    rates = {depths[p]: group["base_lr"] for group in groups for p in group["params"]}
    assert (
        rates[1] / rates[0] == pytest.approx(trainer.cfg.SOLVER.LAYER_DECAY) and rates[1] < rates[0]
    )


@pytest.mark.parametrize("stop", [3, 8])
def test_neither_a_stop_nor_the_caches_state_changes_the_weights(stop, shapes, monkeypatch):
    assert train(DEFAULT, shapes, "whole", **TWO_PHASES) == 0
    step = Trainer.run_step

    def interrupted(self):
        step(self)
        if self.iter == stop:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_step", interrupted)
        assert train(DEFAULT, shapes, "run", **TWO_PHASES) == 130
    shutil.rmtree(cache_dir())
    assert main(["train", "--resume", "OUTPUT_DIR", "run", "DATALOADER.FEATURE_CACHE_GB", "0"]) == 0
    assert not list(cache_dir().glob("features/*/*"))
    torch.testing.assert_close(weights("run"), weights("whole"), rtol=0, atol=0)


@pytest.mark.parametrize("config", [APN, DIAGNET])
def test_any_config_with_a_frozen_trunk_is_cached(config, shapes):
    opts = {"MODEL__WEIGHTS": "timm://resnet18", "MODEL__BACKBONE__FREEZE_AT": 5, **RESNET_18}
    assert train(config, shapes, "run", SOLVER__MAX_ITER=6, **opts) == 0
    assert len(list(cache_dir().glob("features/*/*"))) == 12
    assert train(config, shapes, "other", INPUT__WARP_FEATURES=True) == 2


@pytest.mark.parametrize(
    "config", [APN, DIAGNET, DEFAULT, "baselines/faster_rcnn_R_50_FPN_1x.yaml"]
)
def test_on_cached_maps_only_pixels_that_nothing_reads_are_skipped(config, shapes, monkeypatch):
    opts = {} if config == DEFAULT else {"MODEL__BACKBONE__FREEZE_AT": 5, **RESNET_18}
    opts |= {"INPUT__LETTERBOX": 128, "INPUT__SCALE": 0.5, "SOLVER__MAX_ITER": 4, "SEED": 1}
    assert train(config, shapes, "run", **opts) == 0
    for model in (PaddedRCNN, PaddedDiagNet):
        monkeypatch.setattr(model, "reads_pixels", True)
    assert train(config, shapes, "reading", **opts) == 0
    torch.testing.assert_close(weights("run"), weights("reading"), rtol=0, atol=0)


@pytest.mark.parametrize("config", [APN, DIAGNET, DEFAULT, "baselines/retinanet_R_50_FPN_1x.yaml"])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_backbone_puts_a_config_on_a_timm_network_with_its_weights(config, name, shapes):
    networks = ("MODEL.TIMM.", "MODEL.RESNETS.")
    opts = {key: value for key, value in tiny(config).items() if not key.startswith(networks)}
    del opts["MODEL.WEIGHTS"]
    opts |= {"INPUT.LETTERBOX": 96, "SOLVER.BASE_LR": 1e-5, "OUTPUT_DIR": "run"}
    d2kit.train(config, shapes, pairs(opts), backbone=name)
    trunk = d2kit.Predictor("run", fp32=True).detector.model.pretrained_part()
    source = read_weights(f"timm://{name}").state
    assert trunk.name == name
    first = next(p for p in trunk.parameters() if p.dim() == 4)
    assert torch.allclose(first, next(v for v in source.values() if v.dim() == 4), atol=1e-3)


@pytest.mark.parametrize("square", ["auto", False])
def test_a_network_that_traces_at_one_size_exports_on_a_square(square, shapes, capsys):
    opts = {"MODEL__TIMM__NAME": "swin_tiny_patch4_window7_224", "INPUT__LETTERBOX": 128}
    assert train(DEFAULT, shapes, "run", INPUT__TEST_SQUARE=square, **opts) == 0
    assert main(["export", "run", "--output", "model.onnx"]) == (0 if square else 2)
    assert square or "INPUT.TEST_SQUARE True" in capsys.readouterr().err


def test_a_wrong_backbone_is_named(shapes, capsys):
    assert main(["train", "--data", str(shapes), "--backbone", "convnext_tinny"]) == 2
    assert "Did you mean convnext_tiny?" in capsys.readouterr().err and not Path("output").exists()
    assert train(DEFAULT, shapes, "run", MODEL__WEIGHTS="timm://test_vit2") == 2
    assert "is not of the network test_vit" in capsys.readouterr().err
