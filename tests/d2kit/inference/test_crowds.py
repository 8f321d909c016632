"""No limit drops an object without a word."""

import numpy as np
import pytest
import torch
from detectron2.structures import pairwise_iou

from d2kit import Predictor
from d2kit.cli import main
from d2kit.inference import detector

LIMIT = "TEST.DETECTIONS_PER_IMAGE"


@pytest.fixture
def crowd(learned_data, monkeypatch):
    """An image, with every weak detection in it taken for an object."""
    monkeypatch.setattr(detector, "_LIKELY", 0.06)
    return learned_data / "val/val0001.jpg"


def likely(predictor, image):
    found = predictor(image)["instances"]
    return found[found.scores >= detector._LIKELY]


def test_limits_grow_until_they_cut_nothing(run, crowd):
    grown = Predictor(run, opts=[LIMIT, 1, "TEST.GROW_LIMITS", True])
    expected = likely(Predictor(run, opts=[LIMIT, 1000]), crowd)
    found = likely(grown, crowd)
    # Each is found, or is suppressed by a better one, which an R-CNN's added proposals may bring.
    overlaps = pairwise_iou(expected.pred_boxes, found.pred_boxes)
    covers = overlaps > grown.detector.model.nms_threshold()
    covers &= found.pred_classes == expected.pred_classes[:, None]
    covers &= found.scores > expected.scores[:, None] - 1e-4
    assert len(expected) > 1 and covers.any(1).all()
    assert np.array_equal(likely(grown, crowd).scores, found.scores)


def test_a_limit_that_is_given_is_kept_and_named_when_it_cuts(run, crowd, caplog):
    assert len(likely(Predictor(run, opts=[LIMIT, 1]), crowd)) == 1
    assert "TEST.GROW_LIMITS True" in caplog.text


def test_an_export_is_checked_under_its_own_limit(run, crowd, monkeypatch):
    checkpoint = torch.load(run / "model_final.pth")
    checkpoint["config"] = checkpoint["config"].replace("GROW_LIMITS: false", "GROW_LIMITS: true")
    torch.save(checkpoint, "growing.pth")
    monkeypatch.setattr(detector, "_LIKELY", 0)
    monkeypatch.setattr(detector, "_HIGHEST_LIMIT", 40)
    assert Predictor("growing.pth").detector.cfg.TEST.GROW_LIMITS
    assert main(["export", "growing.pth", "--output", "a.onnx", "--images", str(crowd)]) == 0
