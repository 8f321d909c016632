import pytest
import torch
from detectron2.modeling import build_model
from helpers import exported_at_any_size
from torch import nn

from d2kit.config import load_config
from d2kit.modeling.foundation.classifier import average_over
from diagnet_d2.heads.assignment import box_iou

THREE_LEVELS = ["MODEL.DIAGNET.HEAD.IN_FEATURES", ["p3", "p4", "p5"]]


def build(*opts):
    small = ["MODEL.DEVICE", "cpu", "MODEL.TIMM.NAME", "test_vit", "MODEL.FOUNDATION.CHANNELS", 32]
    small += ["MODEL.FOUNDATION.MASKS_PER_IMAGE", 1, "MODEL.DIAGNET.NUM_CLASSES", 3]
    small += ["MODEL.MASK_ON", True, "TEST.DETECTIONS_PER_IMAGE", 10]
    small += ["MODEL.DIAGNET.HEAD.IN_FEATURES", ["p4", "p5"], "MODEL.TIMM.FROZEN", True]
    return build_model(load_config("default.yaml", [*small, *opts]))


def batch():
    """Two images of one object each, whose mask is the left half of its box."""
    images = 0.1 * torch.randn(2, 3, 64, 96)
    images[0, 0, 8:48, 8:56] += 2
    images[1, 2, 24:56, 48:88] += 2
    boxes = torch.tensor([[[8.0, 8, 56, 48], [0, 0, 0, 0]], [[48, 24, 88, 56], [0, 0, 0, 0]]])
    masks = torch.zeros(2, 2, 112, 112, dtype=torch.uint8)
    masks[:, 0, :, :56] = 1
    return images, boxes, torch.tensor([[0, -1], [2, -1]]), masks


@pytest.mark.parametrize(
    "opts",
    [
        [],
        THREE_LEVELS,
        ["MODEL.FOUNDATION.PYRAMID", "fpn"],
        ["MODEL.TIMM.NAME", "test_convnext"],
        ["MODEL.TIMM.NAME", "resnet18", *THREE_LEVELS],
        ["MODEL.TIMM.NAME", "swin_tiny_patch4_window7_224"],
        ["MODEL.TIMM.NAME", "vit_small_patch32_224", *THREE_LEVELS],
    ],
)
def test_all_but_the_trunk_trains(opts):
    model, (images, *targets) = build(*opts), batch()
    with torch.autocast("cpu", torch.bfloat16):
        total = sum(model.losses(images, *targets).values())
    total.backward()
    assert total.isfinite()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is None) == name.startswith("backbone.trunk."), name
    findings = model.eval().find(images)
    (boxes, scores), features = model.propose(findings), findings.features
    assert (boxes.shape, scores.shape) == ((2, 40, 4), (2, 40, 3))
    assert model.masks(images, features, boxes[:, :5]).shape == (2, 5, 28, 28)


def test_it_learns_boxes_classes_and_masks():
    model, (images, gt_boxes, gt_classes, gt_masks) = build(), batch()
    optimizer = torch.optim.AdamW(model.parameters(), 0.003)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, 80)
    for _ in range(80):
        optimizer.zero_grad()
        sum(model.losses(images, gt_boxes, gt_classes, gt_masks).values()).backward()
        optimizer.step()
        schedule.step()
    findings = model.eval().find(images)
    (boxes, scores), features = model.propose(findings), findings.features
    best = scores.amax(2).argmax(1)
    assert (box_iou(boxes[[0, 1], best], gt_boxes[:, 0]) > 0.7).all()
    assert scores[[0, 1], best].argmax(1).tolist() == [0, 2]
    masks = model.masks(images, features, gt_boxes[:, :1])
    assert masks[..., :12].mean() > 0.8
    assert masks[..., 16:].mean() < 0.2


def test_empty_images_teach_no_box_and_no_mask():
    images, boxes, classes, masks = batch()
    losses = build().losses(images, 0 * boxes, torch.full_like(classes, -1), 0 * masks)
    assert all(loss.isfinite() for loss in losses.values())
    assert losses["loss_box_reg"] == losses["loss_refine0"] == losses["loss_mask"] == 0


def test_objects_without_masks_teach_no_mask():
    images, boxes, classes, masks = batch()
    assert build().losses(images, boxes, classes, 0 * masks)["loss_mask"] == 0


def test_hundreds_of_objects():
    corners = 120 * torch.rand(2, 400, 2)
    boxes, classes = torch.cat([corners, corners + 6], 2), torch.randint(3, (2, 400))
    masks = torch.ones(2, 400, 112, 112, dtype=torch.uint8)
    losses = build(*THREE_LEVELS).losses(torch.randn(2, 3, 128, 128), boxes, classes, masks)
    assert all(loss.isfinite() for loss in losses.values())


def test_spare_candidates_score_zero():
    _, scores = build().eval().candidates(torch.randn(1, 3, 32, 32))
    assert (scores[0, :5] > 0).all()
    assert (scores[0, 5:] == 0).all()


def test_only_the_classifiers_predictor_depends_on_the_classes():
    three, five = build().state_dict(), build("MODEL.DIAGNET.NUM_CLASSES", 5).state_dict()
    changed = [key for key in three if three[key].shape != five[key].shape]
    assert changed == ["classifier.predictor.weight", "classifier.predictor.bias"]


def test_an_average_is_centred_on_its_box():
    columns = ((torch.arange(16) + 0.5) * 16).expand(1, 1, 4, 16)
    mean = average_over(columns, 16, torch.tensor([[[64.0, 0, 128, 64]]]), 1.5)
    assert mean.item() == pytest.approx(96, abs=0.01)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("MODEL.FOUNDATION.PYRAMID", "pan"),
        ("MODEL.DIAGNET.HEAD.IN_FEATURES", ["p3"]),
        ("MODEL.FOUNDATION.REFINERS", 0),
        ("MODEL.BACKBONE.NAME", "build_resnet_backbone"),
    ],
)
def test_a_wrong_setting_is_named(key, value):
    with pytest.raises(ValueError, match=key):
        build(key, value)


class Whole(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        findings = self.model.find(images)
        (boxes, scores), features = self.model.propose(findings), findings.features
        return boxes, scores, self.model.masks(images, features, boxes[:, :3])


def test_it_exports_with_a_free_size():
    trunk = ["MODEL.TIMM.NAME", "vit_small_patch14_dinov2"]
    model = build(*trunk, "MODEL.FOUNDATION.TRUNK_FEATURES", ["block1"], *THREE_LEVELS)
    for name, parameter in model.named_parameters():
        if "predictor" in name or name.startswith("head.cls"):
            nn.init.normal_(parameter, std=0.1)
    whole = Whole(model).eval()
    session = exported_at_any_size(whole)
    for size in [(96, 160), (32, 32)]:
        images = torch.randn(1, 3, *size)
        found = session.run(None, {"images": images.numpy()})
        for actual, expected in zip(found, whole(images), strict=True):
            torch.testing.assert_close(
                torch.from_numpy(actual[:, :3]), expected[:, :3], atol=0.01, rtol=1e-3
            )
