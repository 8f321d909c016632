"""The whole fast Mask R-CNN against Detectron2's own, in fp32, on the same weights and samples."""

import copy

import numpy as np
import pytest
import torch
from detectron2.modeling.proposal_generator import rpn as stock_rpn
from detectron2.modeling.roi_heads import roi_heads as stock_heads
from detectron2.structures import Boxes, Instances, PolygonMasks
from detectron2.utils.events import EventStorage

from d2kit.config import load_config
from d2kit.data.synthetic import scene
from d2kit.modeling.building import build_model
from d2kit.modeling.speed.folding import fold_for_inference, fold_for_training
from d2kit.modeling.speed.graphs import Graphed
from d2kit.modeling.stock import StockRCNN
from d2kit.ops.batch import stack_images
from d2kit.rcnn import BatchedROIHeads, BatchedRPN
from diagnet_d2.padded import pad_instances

OPTS = [
    "MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.FPN.OUT_CHANNELS", 32,
    "MODEL.ROI_HEADS.NUM_CLASSES", 3, "MODEL.ROI_BOX_HEAD.FC_DIM", 64,
    "MODEL.ROI_MASK_HEAD.CONV_DIM", 16, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 32,
    "MODEL.RPN.BATCH_SIZE_PER_IMAGE", 64, "MODEL.RPN.PRE_NMS_TOPK_TRAIN", 200,
    "MODEL.RPN.PRE_NMS_TOPK_TEST", 100, "MODEL.RPN.POST_NMS_TOPK_TRAIN", 300,
    "MODEL.RPN.POST_NMS_TOPK_TEST", 50, "TEST.DETECTIONS_PER_IMAGE", 20,
]  # fmt: skip


@pytest.fixture(params=["baselines/mask_rcnn_R_50_FPN_1x.yaml", "apn/mask_rcnn_R_50_APN_1x.yaml"])
def models(request, device):
    stock = build_model(load_config(request.param, [*OPTS, "SPEED.FAST", False])).network
    for name, value in stock.state_dict().items():
        if name.endswith(("norm.weight", "running_var")):
            value.uniform_(0.4, 0.9)
        elif name.endswith(("norm.bias", "running_mean")) or "predictor.weight" in name:
            value.normal_(std=0.1)
    fast = build_model(load_config(request.param, OPTS))
    fast.network.load_state_dict(stock.state_dict())
    assert isinstance(fast.network.proposal_generator, BatchedRPN) and isinstance(
        fast.network.roi_heads, BatchedROIHeads
    )
    return stock.to(device), fast.to(device)


@pytest.fixture
def data(device):
    """Three images of different sizes, the last without objects, in both forms."""
    rng, inputs, images = np.random.default_rng(1), [], []
    for size in [(128, 160), (100, 131), (64, 70)]:
        image, objects = scene(rng, *size)
        objects = objects if size != (64, 70) else []
        boxes = torch.tensor([o["bbox"] for o in objects]).view(-1, 4)
        instances = Instances(
            size, gt_boxes=Boxes(torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1))
        )
        instances.gt_classes = torch.tensor(
            [o["category_id"] - 1 for o in objects], dtype=torch.int64
        )
        instances.gt_masks = PolygonMasks([o["segmentation"] for o in objects])
        inputs.append({"image": torch.from_numpy(image).permute(2, 0, 1), "instances": instances})
        images.append(image)
    batch = stack_images(images, 128, 160) | pad_instances([x["instances"] for x in inputs], True)
    return inputs, {name: value.to(device) for name, value in batch.items()}


@pytest.fixture
def same_samples(monkeypatch):
    """Both sides draw the first positives and the first negatives."""

    def subsample(labels, count, fraction, background):
        positives = ((labels != -1) & (labels != background)).nonzero()[: int(count * fraction), 0]
        return positives, (labels == background).nonzero()[: count - len(positives), 0]

    def falling(shape, device):
        return torch.linspace(0.9, 0.1, shape[1], device=device).expand(shape)

    monkeypatch.setattr(stock_rpn, "subsample_labels", subsample)
    monkeypatch.setattr(stock_heads, "subsample_labels", subsample)
    return lambda: monkeypatch.setattr(torch, "rand", falling)


def test_losses_and_gradients(models, data, same_samples):
    (stock, fast), (inputs, batch) = models, data
    fold_for_training(fast)
    same_samples()
    with EventStorage():
        expected, by_instances = stock(copy.deepcopy(inputs)), fast.network(inputs)
        ours = fast.losses(batch)
    torch.testing.assert_close(by_instances, ours)
    for name in expected.keys() - {"loss_mask"}:
        torch.testing.assert_close(ours[name], expected[name], rtol=1e-4, atol=1e-6)
    # Mask targets are cut from a bitmap, where Detectron2 rasterises each polygon again.
    torch.testing.assert_close(ours["loss_mask"], expected["loss_mask"], rtol=0.01, atol=0)
    # Given the same bitmaps, Detectron2's own mask head has the same loss and gradients.
    with EventStorage():
        expected = StockRCNN(stock, fast.cfg).losses(batch)
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-6)

    sum(ours.values()).backward()
    sum(expected.values()).backward()
    for (name, a), b in zip(stock.named_parameters(), fast.parameters(), strict=True):
        if a.requires_grad:
            assert a.grad.norm() > 0 or "mask_head" not in name
            assert (a.grad - b.grad).norm() <= 2e-3 * a.grad.norm() + 1e-7, name


def test_detections(models, data):
    (stock, fast), (inputs, batch) = models, data
    fold_for_inference(fast)
    with torch.no_grad():
        expected = stock.eval().inference(inputs, do_postprocess=False)
        by_instances = fast.eval().network.inference(inputs, do_postprocess=False)
        found = fast.detect(batch)
    for i, wanted in enumerate(expected):
        own = {name: value[i][found["scores"][i] >= 0] for name, value in found.items()}
        assert len(wanted) > 5
        assert (
            own["classes"].tolist()
            == wanted.pred_classes.tolist()
            == by_instances[i].pred_classes.tolist()
        )
        torch.testing.assert_close(own["scores"], wanted.scores)
        torch.testing.assert_close(own["boxes"], wanted.pred_boxes.tensor, atol=1e-2, rtol=0)
        torch.testing.assert_close(own["masks"], wanted.pred_masks[:, 0], atol=1e-3, rtol=0)


def test_cascade_detections(data, device):
    opts = [*OPTS, "MODEL.ROI_HEADS.NAME", "CascadeROIHeads"]
    opts += ["MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", True, "MODEL.RESNETS.NORM", "GN"]
    config, (inputs, batch) = "apn/mask_rcnn_R_50_APN_1x.yaml", data
    stock = build_model(load_config(config, [*opts, "SPEED.FAST", False])).network
    for predictor in stock.roi_heads.box_predictor:
        predictor.bbox_pred.weight.data.normal_(std=0.1)
        predictor.cls_score.weight.data.normal_(std=0.1)
    fast = build_model(load_config(config, opts))
    fast.network.load_state_dict(stock.state_dict())
    assert fast.traceable and not fast.fixed_shapes
    with torch.no_grad():
        expected = stock.to(device).eval().inference(inputs, do_postprocess=False)
        found = fast.to(device).eval().detect(batch)
    for i, wanted in enumerate(expected):
        own = {name: value[i][found["scores"][i] >= 0] for name, value in found.items()}
        assert len(wanted) > 5 and own["classes"].tolist() == wanted.pred_classes.tolist()
        torch.testing.assert_close(own["scores"], wanted.scores, atol=1e-3, rtol=0)
        torch.testing.assert_close(own["boxes"], wanted.pred_boxes.tensor, atol=0.05, rtol=0)
        torch.testing.assert_close(own["masks"], wanted.pred_masks[:, 0], atol=1e-3, rtol=0)


def test_a_replayed_graph_gives_the_eager_losses_and_gradients(models, data, same_samples, device):
    if device.type != "cuda":
        pytest.skip("graphs are CUDA's")
    model, (_, batch) = models[1], data
    same_samples()

    def step(batch):
        losses = model(batch)
        sum(losses.values()).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    graphed = Graphed(step, device, True)
    for shift in range(5):
        moved = {name: value.roll(shift, 0) for name, value in batch.items()}
        moved["images"] = moved["images"] // (shift + 1)
        results = []
        for run in (step, graphed):
            model.zero_grad(set_to_none=False)
            losses = run(moved)
            results.append(
                (losses, [p.grad.clone() for p in model.parameters() if p.requires_grad])
            )
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
    assert len(graphed._graphs) == 1
