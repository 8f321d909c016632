"""The batched operations against their definitions, Detectron2 and torchvision."""

import numpy as np
import pytest
import torch
from detectron2.layers.mask_ops import paste_masks_in_image
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from pycocotools import mask as mask_util
from torchvision import ops

from d2kit.ops import boxes as box_ops
from d2kit.ops import masks as mask_ops
from d2kit.ops.pyramid import Pyramid


def random_boxes(*shape, extent=100.0):
    corner = torch.rand(*shape, 2) * extent
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2) * extent / 2], dim=-1)


def ious_by_definition(first, second):
    """(A, B) in NumPy, so that the references share no code with what they check."""
    first, second = first.numpy()[:, None], second.numpy()[None]
    low = np.maximum(first[..., :2], second[..., :2])
    high = np.minimum(first[..., 2:], second[..., 2:])
    overlap = (high - low).clip(min=0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return overlap / (areas[0] + areas[1] - overlap)


def nms_by_definition(boxes, groups, valid, threshold):
    ious, kept = ious_by_definition(boxes, boxes), []
    for i in range(len(boxes)):
        if valid[i] and not any(groups[k] == groups[i] and ious[k, i] > threshold for k in kept):
            kept.append(i)
    return kept


def match_by_definition(boxes, gt_boxes, thresholds, labels, keep_closest):
    if len(gt_boxes) == 0:
        return [0] * len(boxes), [labels[0]] * len(boxes)
    ious = ious_by_definition(gt_boxes, boxes)
    found = np.array(labels)[np.digitize(ious.max(0), np.float32(thresholds))]
    if keep_closest:
        found[(ious == ious.max(1, keepdims=True)).any(0)] = 1
    return ious.argmax(0).tolist(), found.tolist()


@pytest.mark.kernel
@pytest.mark.parametrize(("count", "limit"), [(1, 5), (150, 150), (300, 17)])
def test_nms(device, count, limit):
    boxes, groups = random_boxes(3, count), torch.randint(3, (3, count))
    valid = torch.rand(3, count) < torch.tensor([[1], [0.7], [0]])
    keep = box_ops.nms(boxes.to(device), groups.to(device), valid.to(device), 0.4, limit).cpu()
    for row in range(3):
        expected = nms_by_definition(boxes[row], groups[row].tolist(), valid[row], 0.4)
        assert keep[row].nonzero()[:, 0].tolist() == expected[:limit]


@pytest.mark.kernel
def test_nms_keeps_an_overlap_that_equals_the_threshold(device):
    boxes = torch.tensor([[[0.0, 0, 8, 8], [0, 0, 8, 4], [0, 0, 5, 8]]], device=device)
    groups = torch.zeros(1, 3, dtype=torch.int32, device=device)
    assert box_ops.nms(boxes, groups, groups == 0, 0.5, 3).tolist() == [[True, True, False]]


@pytest.mark.kernel
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("rule", [([0.3, 0.7], [0, -1, 1], True), ([0.5], [0, 1], False)])
def test_match(device, shared, rule):
    boxes = random_boxes(1 if shared else 3, 1500).round()  # Whole numbers make IoUs tie.
    gt_boxes, counts = random_boxes(3, 9).round(), torch.tensor([9, 2, 0])
    gt_boxes[0, 5] = gt_boxes[0, 3]  # Of two equal objects, the first is matched.
    arguments = [t.to(device) for t in (boxes, gt_boxes, counts)]
    slots, labels = box_ops.match(*arguments, Matcher(*rule))
    for i in range(3):
        expected = match_by_definition(boxes[i % len(boxes)], gt_boxes[i, : counts[i]], *rule)
        assert (slots[i].tolist(), labels[i].tolist()) == expected


@pytest.mark.parametrize(
    ("positives", "negatives", "drawn"),
    [(50, 50, (4, 12)), (2, 50, (2, 14)), (9, 3, (4, 3)), (0, 0, (0, 0))],
)
def test_sample_draws_detectron2s_counts_uniformly(device, positives, negatives, drawn):
    row = torch.tensor([1] * positives + [0] * negatives + [-1] * 20, device=device)
    index, labels = box_ops.sample(row.repeat(2000, 1), 16, 0.25)
    assert (
        labels
        == torch.tensor([1] * drawn[0] + [0] * drawn[1] + [-1] * (16 - sum(drawn)), device=device)
    ).all()
    assert (row[index] == labels)[labels >= 0].all()
    assert (index.sort().values.diff() > 0).all()
    frequency = torch.bincount(index[labels >= 0], minlength=len(row)).cpu() / 2000
    expected = [drawn[0] / max(positives, 1)] * positives + [
        drawn[1] / max(negatives, 1)
    ] * negatives
    assert frequency.tolist() == pytest.approx(expected + [0] * 20, abs=0.05)


@pytest.mark.parametrize(("size", "channels"), [(3, 72), (7, 24), (14, 24)])
@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(torch.float32, marks=pytest.mark.kernel),
        # Triton's interpreter cannot multiply bfloat16. float16 takes the same branches.
        pytest.param(torch.float16, marks=pytest.mark.kernel),
        torch.bfloat16,
    ],
    ids=str,
)
def test_pooling_and_its_gradient(device, size, channels, dtype):
    check_pooling(device, size, channels, dtype)


def test_the_pooling_of_a_gpu_without_kernels(device, monkeypatch):
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)  # Tracing takes the same path.
    check_pooling(device, 7, 24, torch.float32)


def check_pooling(device, size, channels, dtype):
    maps = {
        "a": torch.randn(2, channels, 30, 41).to(dtype),
        "b": torch.randn(2, channels, 15, 20).to(dtype),
    }
    odd = torch.tensor([[0.0, 0, 0, 0], [-9.1, -9.2, 60, 50], [3, 3, 3.2, 29], [70, 70, 80, 80]])
    boxes = torch.cat([random_boxes(12, extent=24) - 2, odd])
    images, levels = torch.randint(2, (16,)), torch.arange(16) % 2
    seed = torch.randn(16, channels, size, size).to(dtype)

    exact = {name: m.double().requires_grad_() for name, m in maps.items()}
    rois = torch.cat([images[:, None], boxes], 1).double()
    both = [ops.roi_align(m, rois, size, aligned=True) for m in exact.values()]
    expected = torch.where(levels.view(-1, 1, 1, 1) == 0, *both)
    (2 * expected).backward(seed.double())

    own = {name: m.to(device).requires_grad_() for name, m in maps.items()}
    pyramid, regions = Pyramid(own), [t.to(device) for t in (boxes, images, levels)]
    first, second = (pyramid.pool(["a", "b"], *regions, size) for _ in range(2))
    (first + second).backward(seed.to(device))
    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    for ours, wanted in [(first, expected), *((own[n].grad, exact[n].grad) for n in maps)]:
        assert (ours.cpu().double() - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.kernel
def test_select_detections(device):
    boxes, scores = random_boxes(2, 60, 5), (3 * torch.randn(2, 60, 6)).softmax(2)
    sizes = [(90, 120), (130, 70)]
    expected, _ = fast_rcnn_inference(list(boxes.flatten(2)), list(scores), sizes, 0.3, 0.5, 100)
    arguments = (boxes.flatten(1, 2), scores[..., :-1], torch.tensor(sizes))
    found = box_ops.select_detections(*(t.to(device) for t in arguments), 0.3, 0.5, 100)
    for i, wanted in enumerate(expected):
        own = {name: value[i][found["scores"][i] >= 0].cpu() for name, value in found.items()}
        assert 0 < len(wanted) < 100
        assert torch.equal(own["boxes"], wanted.pred_boxes.tensor)
        assert torch.equal(own["scores"], wanted.scores)
        assert torch.equal(own["classes"], wanted.pred_classes)


def test_pasting_and_encoding(device):
    probs = torch.nn.functional.interpolate(torch.rand(1, 30, 5, 5), 28, mode="bilinear")[0]
    probs[0], probs[1], probs[2] = 1, 0, 1
    boxes = box_ops.clip(random_boxes(1, 30, extent=70) - 0.9, torch.tensor([[75, 101]]))[0]
    boxes[0], boxes[2] = torch.tensor([0, 0, 101, 75]), torch.tensor([50.5, 0, 101, 75])
    expected = paste_masks_in_image(probs, boxes, (75, 101)).bool()
    pasted = mask_ops.paste(probs.to(device), boxes.to(device), 75, 101).cpu()
    assert (pasted != expected).sum() <= 2  # values that round across 0.5
    rles = mask_ops.encode(probs.to(device), boxes.to(device), 75, 101)
    decoded = mask_util.decode(rles)
    assert (decoded.transpose(2, 0, 1) != expected.numpy()).sum() <= 2
    canonical = mask_util.encode(np.asfortranarray(decoded))
    assert [r["counts"] for r in rles] == [r["counts"].decode() for r in canonical]
