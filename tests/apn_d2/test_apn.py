"""APN against a literal float64 transcription of its definition, and against Detectron2's FPN."""

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, Backbone, build_model
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import nn
from torch.nn import functional as F

from apn_d2 import APN, add_apn_config, convert_fpn_weights, match_fpn_config
from d2kit.config import packaged_configs

STAGES = ["res2", "res3", "res4", "res5"]


class Stages(Backbone):
    def __init__(self, finest):
        super().__init__()
        self.widths = [finest, 10, 12, 14]
        self.convs = nn.ModuleList(
            nn.Conv2d(3, c, 4 << i, 4 << i) for i, c in enumerate(self.widths)
        )

    def output_shape(self):
        return {n: ShapeSpec(self.widths[i], stride=4 << i) for i, n in enumerate(STAGES)}

    def forward(self, x):
        return {name: conv(x).tanh() for name, conv in zip(STAGES, self.convs, strict=True)}


def literal(neck, x, sizes):
    stages = neck.bottom_up(x)
    laterals = [getattr(neck, f"fpn_lateral{s}")(stages[f"res{s}"]) for s in range(2, 6)]
    outputs = {}
    for level in range(4):
        name = f"p{level + 2}"
        stacked = torch.cat(
            [
                F.interpolate(lateral, scale_factor=2 ** (s - level))
                if s >= level
                else F.avg_pool2d(lateral, 2 ** (level - s))
                for s, lateral in enumerate(laterals)
            ],
            dim=1,
        )
        if neck.attention:
            cell = 8 >> level
            means = [
                t[:, : -(-h // 32) * cell, : -(-w // 32) * cell].mean((1, 2))
                for t, (h, w) in zip(stacked, sizes, strict=True)
            ]
            mlp = neck.attention[name]
            gates = 2 * torch.sigmoid(mlp.fc2(F.relu(mlp.fc1(torch.stack(means)))))
            stacked = stacked * gates[:, :, None, None]
        if neck.fusion:
            fusion = neck.fusion[name]
            fused = F.conv2d(stacked, fusion.weight[:, :, None, None], fusion.bias)
        else:
            fused = sum(stacked.chunk(4, dim=1))
        outputs[name] = getattr(neck, f"fpn_output{level + 2}")(fused)
    return outputs


@pytest.mark.parametrize("fusion", ["conv", "add"])
@pytest.mark.parametrize("attention", [True, False])
@pytest.mark.parametrize(("finest", "norm"), [(6, ""), (40, ""), (6, "GN")])
def test_outputs_and_gradients_match_the_definition(fusion, attention, finest, norm):
    neck = APN(
        bottom_up=Stages(finest), in_features=STAGES, out_channels=32, norm=norm,
        attention=attention, attention_dim=5, fusion=fusion,
    ).double()  # fmt: skip
    for parameter in neck.parameters():
        nn.init.normal_(parameter, std=0.2)
    sizes = [(96, 128), (40, 70)]
    x = torch.zeros(2, 3, 96, 128, dtype=torch.float64)
    for image, (h, w) in zip(x, sizes, strict=True):
        image[:, :h, :w].normal_()

    ours, expected = neck(x), literal(neck, x, sizes)
    torch.testing.assert_close(ours, expected, rtol=1e-10, atol=1e-10)
    seeds = [torch.randn_like(v) for v in ours.values()]
    grads = [
        torch.autograd.grad(list(o.values()), list(neck.parameters()), seeds)
        for o in (ours, expected)
    ]
    torch.testing.assert_close(*grads, rtol=1e-9, atol=1e-9)


def test_a_blank_image_has_finite_outputs():
    neck = APN(bottom_up=Stages(6), in_features=STAGES, out_channels=8)
    assert all(v.isfinite().all() for v in neck(torch.zeros(1, 3, 64, 64)).values())


def test_it_starts_as_fpn():
    arguments = {"in_features": STAGES, "out_channels": 8, "top_block": LastLevelMaxPool()}
    fpn, apn = FPN(Stages(6), **arguments).double(), APN(bottom_up=Stages(6), **arguments).double()
    assert not apn.load_state_dict(fpn.state_dict(), strict=False).unexpected_keys
    x = torch.randn(2, 3, 64, 96, dtype=torch.float64)
    torch.testing.assert_close(apn(x), fpn(x), rtol=1e-12, atol=1e-12)
    assert apn.output_shape() == fpn.output_shape()


def config(name, *opts):
    cfg = get_cfg()
    add_apn_config(cfg)
    cfg.merge_from_file(str(packaged_configs() / name))
    small = [
        "MODEL.DEVICE",
        "cpu",
        "MODEL.RESNETS.DEPTH",
        18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS",
        64,
    ]
    thresholds = [
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
        0.0,
        "MODEL.RETINANET.SCORE_THRESH_TEST",
        0.0,
    ]
    few = ["TEST.DETECTIONS_PER_IMAGE", 5, "MODEL.RPN.POST_NMS_TOPK_TEST", 20]
    cfg.merge_from_list([*small, *thresholds, *few, *opts])
    return cfg


@pytest.mark.parametrize("family", ["mask_rcnn", "retinanet"])
def test_a_converted_detector_finds_the_same_objects(family):
    source = config(
        f"baselines/{family}_R_50_FPN_1x.yaml",
        "INPUT.FORMAT",
        "BGR",
        "MODEL.PIXEL_STD",
        [900.0] * 3,
    )
    target = config(f"apn/{family}_R_50_APN_1x.yaml")
    match_fpn_config(target, source)
    fpn, apn = build_model(source).eval(), build_model(target).eval()
    for parameter in [*apn.backbone.attention.parameters(), *apn.backbone.fusion.parameters()]:
        nn.init.normal_(parameter)
    apn.load_state_dict(
        convert_fpn_weights({k: v.numpy() for k, v in fpn.state_dict().items()}, apn)
    )

    inputs = [{"image": torch.rand(3, 70, 90) * 255}]
    with torch.no_grad():
        ours, expected = apn(inputs)[0]["instances"], fpn(inputs)[0]["instances"]
    assert len(expected) == 5
    torch.testing.assert_close(ours.scores, expected.scores)
    torch.testing.assert_close(
        ours.pred_boxes.tensor, expected.pred_boxes.tensor, atol=1e-2, rtol=0
    )


def test_conversion_refuses_what_it_cannot_keep():
    fpn = FPN(Stages(6), STAGES, 8).state_dict()
    with pytest.raises(ValueError, match="FUSION 'conv'"):
        convert_fpn_weights(
            fpn, APN(bottom_up=Stages(6), in_features=STAGES, out_channels=8, fusion="add")
        )
    with pytest.raises(ValueError, match="do not fit"):
        convert_fpn_weights(fpn, APN(bottom_up=Stages(6), in_features=STAGES, out_channels=16))
    averaging = config("baselines/mask_rcnn_R_50_FPN_1x.yaml", "MODEL.FPN.FUSE_TYPE", "avg")
    with pytest.raises(ValueError, match="FUSE_TYPE"):
        match_fpn_config(config("apn/mask_rcnn_R_50_APN_1x.yaml"), averaging)
