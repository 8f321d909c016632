"""The files that Detectron2's configs start from, with the keys that the real ones have."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from helpers import pairs
from zoo import shrunk

from d2kit.checkpoint.loading import load_weights
from d2kit.checkpoint.weights import Weights, read_weights
from d2kit.config import load_config
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.state import TrainingState
from d2kit.modeling.building import build_model

MASK_RCNN = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"


def write_msra_r50(file):
    """A narrow R-50.pkl: norms without statistics, a classifier, and a bias on conv1 alone."""
    rng, blobs = np.random.default_rng(0), {}

    def layer(name, outputs, inputs, side, norm=None):
        blobs[f"{name}_w"] = rng.random((outputs, inputs, side, side), np.float32)
        for part in "sb":
            blobs[f"{norm or name}_bn_{part}"] = rng.random(outputs, np.float32)

    layer("conv1", 16, 3, 7, norm="res_conv1")
    inputs = 16
    for stage, blocks in enumerate((3, 4, 6, 3), 2):
        width, outputs = 2 << stage, 8 << stage
        layer(f"res{stage}_0_branch1", outputs, inputs, 1)
        for block in range(blocks):
            layer(f"res{stage}_{block}_branch2a", width, inputs, 1)
            layer(f"res{stage}_{block}_branch2b", width, width, 3)
            layer(f"res{stage}_{block}_branch2c", outputs, width, 1)
            inputs = outputs
    for name, shape in {"conv1_b": 16, "fc1000_w": (1000, inputs), "fc1000_b": 1000}.items():
        blobs[name] = rng.random(shape, np.float32)
    Path(file).write_bytes(pickle.dumps(blobs, protocol=2))


@pytest.mark.parametrize(
    "config",
    [
        MASK_RCNN,
        "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",  # Its res5 is in the ROI heads.
        "Misc/mask_rcnn_R_50_FPN_1x_dconv_c3-c5.yaml",
    ],
)
def test_msras_resnet_loads_as_in_detectron2(config, shapes):
    write_msra_r50("R-50.pkl")
    opts = shrunk(config, {"MODEL.WEIGHTS": "R-50.pkl", "MODEL.RESNETS.STEM_OUT_CHANNELS": 16})
    job = prepare(make_request(config, shapes, opts))
    ours = TrainingState(job).network
    torch.manual_seed(job.cfg.SEED)
    stock = build_model(job.cfg).network
    DetectionCheckpointer(stock).load("R-50.pkl")
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), rtol=0, atol=0)


def test_a_converted_torchvision_resnet_computes_what_it_did(shapes):
    source = torchvision.models.resnet18().eval()
    state = {}
    for key, value in source.state_dict().items():  # The converter puts fc into the stem too.
        key = re.sub(r"layer(\d)", lambda match: f"res{int(match[1]) + 1}", key)
        key = re.sub(r"bn(\d)", r"conv\1.norm", key if key.startswith("res") else f"stem.{key}")
        key = key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
        state[key] = value.numpy()
    assert {"stem.fc.weight", "stem.conv1.norm.num_batches_tracked"} < state.keys()
    content = {"model": state, "__author__": "torchvision", "matching_heuristics": True}
    Path("r18.pkl").write_bytes(pickle.dumps(content))

    opts = {"MODEL.RESNETS.DEPTH": 18, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64}
    job = prepare(make_request(MASK_RCNN, shapes, pairs(opts | {"MODEL.WEIGHTS": "r18.pkl"})))
    assert (job.cfg.INPUT.FORMAT, job.cfg.MODEL.PIXEL_STD) == ("RGB", [58.395, 57.12, 57.375])
    model, image = build_model(job.cfg).eval(), torch.randn(1, 3, 64, 64)
    load_weights(model, read_weights("r18.pkl"), fine_tune=True)
    expected = torch.nn.Sequential(*list(source.children())[:-2])(image)
    torch.testing.assert_close(
        model.pretrained_part()(image)["res5"], expected, rtol=1e-3, atol=1e-4
    )


def test_a_panoptic_model_starts_from_a_mask_rcnn_or_from_other_stuff():
    panoptic = "COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml"
    opts = [*shrunk(panoptic), "MODEL.SEM_SEG_HEAD.NUM_CLASSES", 3]
    for config, shared in ((MASK_RCNN, "roi_heads.box_head.fc1"), (panoptic, "sem_seg_head.p2.0")):
        source = build_model(load_config(config, shrunk(config))).network
        model = build_model(load_config(panoptic, opts))
        load_weights(model, Weights(config, source.state_dict()), fine_tune=True)
        assert torch.equal(*(x.get_submodule(shared).weight for x in (source, model.network)))
