"""Each paper's package in a user's own project: stock config, stock DefaultTrainer, no d2kit."""

import subprocess
import sys

import pytest
from helpers import ROOT

SCRIPT = """
import itertools, sys
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultTrainer
from detectron2.structures import Boxes, Instances, PolygonMasks
import {package}

cfg = get_cfg()
{package}.add_{name}_config(cfg)
cfg.merge_from_file(sys.argv[1])
cfg.merge_from_list([
    "MODEL.DEVICE", "cpu", "MODEL.WEIGHTS", "", "DATASETS.TEST", (), "SEED", 0,
    "SOLVER.MAX_ITER", 4, "SOLVER.STEPS", (), "SOLVER.BASE_LR", 1e-4, *{opts}
])

def loader():
    for count, (height, width) in itertools.cycle([(1, (64, 96)), (0, (90, 70))]):
        objects = Instances((height, width), gt_classes=torch.ones(count, dtype=torch.int64))
        objects.gt_boxes = Boxes(torch.tensor([[8.0, 8, 50, 40]])[:count])
        objects.gt_masks = PolygonMasks([[[8, 8, 50, 8, 50, 40]]][:count])
        yield [{{"image": torch.rand(3, height, width) * 255, "instances": objects}}] * 2

class Trainer(DefaultTrainer):
    build_train_loader = classmethod(lambda cls, cfg: loader())

trainer = Trainer(cfg)
trainer.train()
assert {loss!r} in trainer.storage.histories()
record = {{"image": torch.rand(3, 64, 96) * 255, "height": 32, "width": 48}}
(output,) = trainer.model.eval()([record])
assert output["instances"].image_size == (32, 48)
assert {{"apn_d2", "diagnet_d2", "d2kit"}} & sys.modules.keys() == {{"{package}"}}
"""
APN = ["MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.RESNETS.NORM", "BN"]
APN += ["MODEL.RPN.POST_NMS_TOPK_TRAIN", 10, "MODEL.RPN.POST_NMS_TOPK_TEST", 10]
DIAGNET = ["MODEL.TIMM.NAME", "mobilenetv3_small_050", "MODEL.DIAGNET.GRIDS", [6, 4, 2]]
DIAGNET += [
    f"MODEL.DIAGNET.DIAGONAL.{x}" if isinstance(x, str) else x
    for x in ("WEIGHT", 1.0, "ALTERNATE", True, "EPOCH_ITERS", 2)
]


@pytest.mark.parametrize(
    ("name", "config", "opts", "loss"),
    [
        ("apn", "apn/mask_rcnn_R_50_APN_1x.yaml", APN, "loss_mask"),
        ("diagnet", "Base-DiagNet.yaml", DIAGNET, "loss_dfl"),
    ],
)
def test_under_a_stock_trainer(name, config, opts, loss):
    script = SCRIPT.format(package=f"{name}_d2", name=name, opts=opts, loss=loss)
    done = subprocess.run(
        [sys.executable, "-c", script, ROOT / "configs" / config], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
