"""Fine-tuning keeps what each class has learned, wherever it now stands in the list."""

import numpy as np
import pytest
import torch
from helpers import ALL_DETECTIONS, APN, DIAGNET, RESNET_18, pairs, tiny

from d2kit.checkpoint.loading import load_weights
from d2kit.checkpoint.weights import Weights
from d2kit.config import Plan, load_config
from d2kit.config.settings import CLASS_COUNTS
from d2kit.data.synthetic import scene
from d2kit.modeling.building import build_model
from d2kit.ops.batch import stack_images

MODELS = {
    "r-cnn": (APN, {"MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": False}),
    "cascade": (APN, {"MODEL.ROI_HEADS.NAME": "CascadeROIHeads"}),
    "retinanet": ("apn/retinanet_R_50_APN_1x.yaml", {}),
    "fcos": ("baselines/fcos_R_50_FPN_1x.yaml", {"MODEL.FPN.OUT_CHANNELS": 64}),
    "anchor-free": (DIAGNET, {}),
    "fc": (DIAGNET, {"MODEL.DIAGNET.HEAD.NAME": "fc", "MODEL.DIAGNET.HEAD.IN_FEATURES": ["p5"]}),
}


def model_for(kind, classes):
    config, opts = MODELS[kind]
    opts = (
        tiny(config, ALL_DETECTIONS | RESNET_18) | opts | dict.fromkeys(CLASS_COUNTS, len(classes))
    )
    model = build_model(load_config(config, [*pairs(opts), "DATASETS.CLASSES", classes])).eval()
    for name, value in model.state_dict().items():
        if name.endswith("running_var"):
            value.fill_(3)
    for layer in model.class_layers():
        layer.layer.bias.data.uniform_(0.1, 0.6)
    return model


def weights_of(model):
    return Weights.of_run("first", model.network.state_dict(), Plan(model.cfg))


@pytest.mark.parametrize("kind", MODELS)
def test_reordered_classes_give_the_same_objects(kind):
    first, second = model_for(kind, ["a", "b", "c"]), model_for(kind, ["c", "a", "b"])
    load_weights(second, weights_of(first), fine_tune=True)
    batch = stack_images([scene(np.random.default_rng(0), 64, 64)[0]], 64, 64)
    with torch.no_grad():
        before, after = first.detect(batch), second.detect(batch)
    assert (before["scores"] > 0).sum() > 3
    before["classes"] = (before["classes"] + 1) % 3
    if kind in ("r-cnn", "cascade"):
        torch.testing.assert_close(after, before, atol=1e-3, rtol=1e-3)
    else:  # Random dense heads score many places alike, so their order is open.
        torch.testing.assert_close(after["scores"], before["scores"])
        assert sorted(after["classes"][0].tolist()) == sorted(before["classes"][0].tolist())


def test_known_classes_keep_their_rows_when_others_come_and_go():
    first, second = model_for("r-cnn", ["a", "b"]), model_for("r-cnn", ["new", "b", "other"])
    old, new = (m.network.roi_heads.box_predictor for m in (first, second))
    fresh = new.cls_score.weight.clone()
    load_weights(second, weights_of(first), fine_tune=True)
    assert torch.equal(new.cls_score.weight[[1, 3]], old.cls_score.weight[[1, 2]])
    assert torch.equal(new.cls_score.weight[[0, 2]], fresh[[0, 2]])
    assert torch.equal(new.bbox_pred.bias[4:8], old.bbox_pred.bias[4:8])
