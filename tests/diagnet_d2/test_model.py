import numpy as np
import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import DIAGNET
from torch.nn import functional as F

from d2kit.config import load_config
from d2kit.data.synthetic import scene
from d2kit.modeling.building import build_model
from d2kit.ops.batch import stack_images
from diagnet_d2.graph import pool_to

SMALL = [
    "MODEL.DIAGNET.NUM_CLASSES",
    3,
    "MODEL.RESNETS.NORM",
    "BN",
    "MODEL.FPN.IN_FEATURES",
    ["res3", "res4", "res5"],
]


@pytest.mark.parametrize("size", [(12, 8), (13, 7), (3, 4)])
@pytest.mark.parametrize("trained", [False, True])
def test_pooling_is_adaptive_average_pooling(size, trained):
    x = torch.randn(2, 3, *size, requires_grad=trained)
    torch.testing.assert_close(pool_to(x, 4), F.adaptive_avg_pool2d(x, 4))


@pytest.mark.parametrize(
    "neck", ["build_diagnet_backbone", "build_plain_fpn_backbone", "build_resnet_apn_backbone"]
)
def test_both_forms_of_input_give_the_same_detections(neck):
    opts = [*SMALL, "MODEL.BACKBONE.NAME", neck, "MODEL.DIAGNET.HEAD.SCORE_THRESH_TEST", 0.0]
    model, image = (
        build_model(load_config(DIAGNET, opts)),
        scene(np.random.default_rng(0), 90, 120)[0],
    )
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad(), EventStorage():
        model.network.candidates(torch.randn(2, 3, 96, 128))  # to set the statistics
        expected = model.eval().network([{"image": torch.from_numpy(image).permute(2, 0, 1)}])[0][
            "instances"
        ]
        found = model.detect(stack_images([image], 96, 128))
    assert len(expected) > 20
    torch.testing.assert_close(found["scores"][0, :20], expected.scores[:20])
    torch.testing.assert_close(
        found["boxes"][0, :20], expected.pred_boxes.tensor[:20], atol=1e-2, rtol=0
    )
