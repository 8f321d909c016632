import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_backbone, build_model
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

from apn_d2 import add_apn_config
from diagnet_d2 import add_diagnet_config
from timm_d2 import add_timm_config

STAGES = ["res2", "res3", "res4", "res5"]
RCNN = {
    "MODEL.MASK_ON": True,
    "MODEL.FPN.IN_FEATURES": STAGES,
    "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5", "p6"],
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 10,
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
}
RETINANET = {"MODEL.META_ARCHITECTURE": "RetinaNet", "MODEL.FPN.IN_FEATURES": STAGES[1:]}
DIAGNET = {"MODEL.META_ARCHITECTURE": "DiagNet", "MODEL.FPN.IN_FEATURES": STAGES[1:]}
DETECTORS = {
    "build_timm_apn_backbone": RCNN,
    "build_timm_fpn_backbone": RCNN,
    "build_retinanet_timm_apn_backbone": RETINANET,
    "build_retinanet_timm_fpn_backbone": RETINANET,
    "build_diagnet_backbone": DIAGNET,
}


@pytest.mark.parametrize("name", ["test_convnext", "test_vit"])
@pytest.mark.parametrize("builder", DETECTORS)
def test_every_parameter_of_a_stock_detector_gets_a_gradient(builder, name):
    cfg = get_cfg()
    add_apn_config(cfg)
    add_diagnet_config(cfg)
    for key, value in DETECTORS[builder].items():
        cfg.merge_from_list([key, value])
    cfg.merge_from_list(["MODEL.BACKBONE.NAME", builder, "MODEL.TIMM.NAME", name])
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.FPN.OUT_CHANNELS", 16])
    model = build_model(cfg)
    objects = Instances(
        (70, 90),
        gt_boxes=Boxes(torch.tensor([[8.0, 8, 50, 40]])),
        gt_classes=torch.tensor([1]),
        gt_masks=BitMasks(torch.ones(1, 70, 90)),
    )
    with EventStorage():
        losses = model([{"image": torch.rand(3, 70, 90) * 255, "instances": objects}] * 2)
    sum(losses.values()).backward()
    assert [key for key, p in model.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "vit_tiny_patch16_224"])
def test_a_vit_gives_the_stages_of_a_resnet(name):
    cfg = get_cfg()
    add_timm_config(cfg)
    cfg.merge_from_list(["MODEL.BACKBONE.NAME", "build_timm_backbone", "MODEL.TIMM.NAME", name])
    cfg.merge_from_list(["MODEL.RESNETS.OUT_FEATURES", STAGES, "MODEL.TIMM.FROZEN", True])
    backbone = build_backbone(cfg)
    maps = backbone(torch.randn(1, 3, 64, 96))
    assert list(backbone.trunk.output_shape()) == ["block3", "block6", "block9", "block12"]
    assert backbone.trunk.frozen
    for stage, stride in zip(STAGES, (4, 8, 16, 32), strict=True):
        shape = backbone.output_shape()[stage]
        assert shape.stride == stride
        assert maps[stage].shape == (1, shape.channels, 64 // stride, 96 // stride)


@pytest.mark.parametrize(
    ("first", "second"),
    [(add_apn_config, add_diagnet_config), (add_diagnet_config, add_apn_config)],
)
def test_a_second_package_keeps_the_timm_keys(first, second):
    cfg = get_cfg()
    first(cfg)
    cfg.MODEL.TIMM.NAME = "resnet18"
    second(cfg)
    assert cfg.MODEL.TIMM.NAME == "resnet18"
