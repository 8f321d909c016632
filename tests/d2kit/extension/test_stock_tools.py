"""A run's config.yaml and checkpoint under Detectron2's own predictor."""

from pathlib import Path

import cv2
import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import ALL_DETECTIONS, APN, DEFAULT, DIAGNET, pairs, tiny

import d2kit
from d2kit.checkpoint.files import write_checkpoint
from d2kit.checkpoint.migrations import stored_plan
from d2kit.checkpoint.stored_config import stored_config
from d2kit.config import flatten, load_config, same
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.state import TrainingState

SCALED = {"INPUT.PIXEL_SCALE": 0.5, "INPUT.LETTERBOX": 96}
OWN_SIZES = {"INPUT.LETTERBOX": 0, "INPUT.MIN_SIZE_TEST": 48, "INPUT.MAX_SIZE_TEST": 96}


@pytest.mark.parametrize(
    ("config", "more"),
    [
        (APN, {"INPUT.LETTERBOX": 128}),
        (APN, SCALED),
        (APN, OWN_SIZES | {"INPUT.SPAN": 2, "TEST.TILE": 192}),
        (DIAGNET, {"INPUT.LETTERBOX": 128}),
        (DEFAULT, {"INPUT.LETTERBOX": 128}),
        (DEFAULT, {"INPUT.PIXEL_SCALE": 1, "INPUT.LETTERBOX": 192}),
    ],
)
def test_the_default_predictor_finds_what_d2kit_finds(config, more, shapes):
    opts = tiny(config, ALL_DETECTIONS | {"TEST.AMP": False}) | more
    checkpoint = TrainingState(prepare(make_request(config, shapes, pairs(opts)))).checkpoint()
    with open("model.pth", "wb") as file:
        write_checkpoint(checkpoint, file)
    Path("stored.yaml").write_text(checkpoint["config"])
    cfg = d2kit.get_cfg()
    cfg.merge_from_file("stored.yaml")
    cfg.MODEL.WEIGHTS = "model.pth"

    image = cv2.imread(str(shapes / "val/val0001.jpg"))
    if more == SCALED:  # Pillow and PyTorch round a resized pixel differently.
        image = image[::16, ::16].repeat(16, 0).repeat(16, 1) // 8 * 8
    ours = d2kit.Predictor("model.pth")(image)["instances"]
    stock = DefaultPredictor(cfg)(image)["instances"]
    assert len(ours) == len(stock) > 0
    torch.testing.assert_close(stock.scores, ours.scores, rtol=1e-4, atol=1e-7)
    distances = torch.cdist(stock.pred_boxes.tensor, ours.pred_boxes.tensor)
    assert distances.amin(1).median() < 0.1


def test_the_default_model_resizes_by_its_scale_under_stock_tools():
    cfg = load_config(DIAGNET, pairs(SCALED))
    Path("stored.yaml").write_text(stored_config(cfg))
    stock = d2kit.get_cfg()
    stock.merge_from_file("stored.yaml")
    stock.merge_from_list(["MODEL.WEIGHTS", "", "MODEL.DEVICE", "cpu"])
    predictor, seen = DefaultPredictor(stock), []
    predictor.model.backbone.register_forward_pre_hook(lambda _, images: seen.extend(images))
    predictor(torch.zeros(60, 100, 3, dtype=torch.uint8).numpy())
    assert seen[0].shape[2:] == (96, 96) and (seen[0][0, 0] != 0).sum() == 30 * 50


@pytest.mark.parametrize("opts", [{}, SCALED, OWN_SIZES | {"INPUT.SPAN": 1.5}, OWN_SIZES])
def test_d2kit_reads_back_the_config_that_it_planned(opts):
    cfg = load_config(APN, pairs(opts))
    Path("stored.yaml").write_text(stored_config(cfg))
    for read in (load_config("stored.yaml"), stored_plan(stored_config(cfg), None, "").cfg):
        values = flatten(read)
        assert [key for key, value in flatten(cfg).items() if not same(values[key], value)] == []


def test_a_size_that_is_edited_in_a_stored_config_counts():
    text = stored_config(load_config(APN, pairs(OWN_SIZES | {"INPUT.SPAN": 2})))
    Path("stored.yaml").write_text(text.replace("MIN_SIZE_TEST: 96", "MIN_SIZE_TEST: 64"))
    settings = load_config("stored.yaml").INPUT
    assert (settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST) == (64, 96)
