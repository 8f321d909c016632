import pytest
import torch
from detectron2.layers import ShapeSpec
from torch.nn import functional as F
from torchvision import ops

from diagnet_d2 import AnchorFreeHead, FullyConnectedHead
from diagnet_d2.heads.anchor_free import ciou_loss
from diagnet_d2.heads.assignment import assign
from diagnet_d2.heads.fully_connected import CellOutputs


def random_boxes(*shape):
    corner = torch.rand(*shape, 2) * 40
    return torch.cat([corner, corner + 9 + torch.rand(*shape, 2) * 15], dim=-1)


def test_ciou_is_torchvisions():
    a, b = random_boxes(200), random_boxes(200)
    torch.testing.assert_close(ciou_loss(a, b), ops.complete_box_iou_loss(a, b))


def assign_in_loops(scores, boxes, points, gt_boxes, gt_classes):
    iou, claims = ops.box_iou(gt_boxes, boxes), {}
    alignment = scores[:, gt_classes].T ** 0.5 * iou**6
    for g, (x0, y0, x1, y1) in enumerate(gt_boxes):
        inside = [a for a, (x, y) in enumerate(points) if x0 < x < x1 and y0 < y < y1]
        for a in sorted(inside, key=lambda a: -alignment[g, a])[:10]:
            if a not in claims or iou[g, a] > iou[claims[a], a]:
                claims[a] = g
    weights = torch.zeros(len(points))
    for a, g in claims.items():
        own = [b for b, h in claims.items() if h == g]
        weights[a] = alignment[g, a] / alignment[g, own].max() * iou[g, own].max()
    return claims, weights


@pytest.mark.parametrize("seed", range(4))
def test_assignment_matches_a_loop_over_objects(seed):
    torch.manual_seed(seed)
    points = torch.cartesian_prod(*[torch.arange(2.0, 64, 4)] * 2)
    boxes = torch.cat(
        [points - 2 - 9 * torch.rand(3, 256, 2), points + 2 + 9 * torch.rand(3, 256, 2)], 2
    )
    scores, gt_boxes, gt_classes = (
        torch.rand(3, 256, 4),
        random_boxes(3, 5),
        torch.randint(4, (3, 5)),
    )
    gt_classes[1, 2:], gt_classes[2] = -1, -1
    matched, weights = assign(scores, boxes, points, gt_boxes, gt_classes, min_side=4)
    for i, real in enumerate(gt_classes >= 0):
        claims, expected = assign_in_loops(
            scores[i], boxes[i], points, gt_boxes[i][real], gt_classes[i][real]
        )
        torch.testing.assert_close(weights[i], expected)
        assert all(matched[i, a] == g for a, g in claims.items())


def test_distribution_focal_loss_is_two_cross_entropies():
    head = AnchorFreeHead(input_shape=[ShapeSpec(4, stride=8)], num_classes=2, box_dim=8, cls_dim=8)
    outputs = head([torch.randn(1, 4, 8, 8)], (64, 64))
    box, label = torch.tensor([[[9.0, 13, 50, 41]]]), torch.tensor([[1]])
    boxes, scores = head.decode(outputs)
    weight = assign(scores, boxes, outputs.points, box, label, 8)[1][0]
    total = 0
    for a in weight.nonzero()[:, 0]:
        reach = (
            torch.cat([outputs.points[a] - box[0, 0, :2], box[0, 0, 2:] - outputs.points[a]]) / 8
        )
        low, high = (
            F.cross_entropy(outputs.sides[0, a], reach.long() + i, reduction="none") for i in (0, 1)
        )
        total += weight[a] * (low * (1 - reach.frac()) + high * reach.frac()).mean()
    expected = 1.5 * total / weight.sum().clamp(min=1)
    torch.testing.assert_close(head.losses(outputs, box, label)["loss_dfl"], expected)


def first_step(**settings):
    """A head's first losses and logits, and how far one step of AdamW moves the logits."""
    torch.manual_seed(0)
    head = AnchorFreeHead(input_shape=[ShapeSpec(8, stride=8)], num_classes=3, **settings)
    features, box = [torch.randn(1, 8, 8, 8)], torch.tensor([[[9.0, 13, 50, 41]]])
    before = head(features, (64, 64))
    losses = head.losses(before, box, torch.tensor([[1]]))
    sum(losses.values()).backward()
    torch.optim.AdamW(head.parameters(), 1e-3).step()
    return losses, before.logits, (head(features, (64, 64)).logits - before.logits).abs().mean()


def test_gain_starts_alike_and_learns_faster():
    (_, plain, slow), (_, gained, fast) = first_step(), first_step(gain=10)
    assert (plain - gained).abs().mean() < 0.05 and fast > 5 * slow


def test_the_class_weight_scales_the_class_loss_alone():
    plain, weighted = first_step()[0], first_step(cls_weight=2)[0]
    torch.testing.assert_close(weighted, plain | {"loss_cls": 4 * plain["loss_cls"]})


@pytest.mark.parametrize("name", ["gain", "cls_weight"])
def test_a_head_that_could_not_learn_is_refused(name):
    with pytest.raises(ValueError, match=f"HEAD.{name.upper()} must be positive"):
        first_step(**{name: 0})


def test_an_object_between_points_is_still_assigned():
    head = AnchorFreeHead(input_shape=[ShapeSpec(4, stride=8)], num_classes=1, box_dim=8, cls_dim=8)
    outputs = head([torch.randn(1, 4, 8, 8)], (64, 64))
    assert (
        head.losses(outputs, torch.tensor([[[14.0, 14, 18, 18]]]), torch.tensor([[0]]))[
            "loss_box_reg"
        ]
        > 0
    )


def test_yolov1_loss_by_hand():
    head = FullyConnectedHead(
        input_shape=[ShapeSpec(2, stride=8)], num_classes=3, grid=2, hidden_dim=4
    )
    # One object, centred at (0.75, 0.25) of a 100 x 200 image: the middle of the top right cell.
    box, label = torch.tensor([[[125.0, 17, 175, 33], [0, 0, 0, 0]]]), torch.tensor([[2, -1]])
    coords = torch.full((1, 4, 2, 4), 0.1)
    coords[0, 1, 1] = torch.tensor([0.5, 0.5, 0.5, 0.2])  # the right width, a quarter of the height
    outputs = CellOutputs(coords, torch.full((1, 4, 2), 0.1), torch.zeros(1, 4, 3), (100, 200))
    losses = {name: value.item() for name, value in head.losses(outputs, box, label).items()}
    expected = {
        "loss_box_reg": 5 * 0.2**2,
        "loss_confidence": 0.15**2 + 0.5 * 7 * 0.01,
        "loss_cls": 1,
    }
    assert losses == pytest.approx(expected, rel=1e-4)
    assert head.decode(outputs)[0][0, 3].tolist() == pytest.approx([125, 23, 175, 27])
