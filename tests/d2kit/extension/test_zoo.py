"""Detectron2's own configs."""

import json
import pickle
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.layers import DeformConv
from detectron2.structures import Boxes, BoxMode, Instances, RotatedBoxes
from helpers import load
from zoo import CONFIGS, SIZE, ZOO, on_apn, shrunk

from d2kit.checkpoint.weights import read_weights
from d2kit.cli import main
from d2kit.config import flatten, load_config, same
from d2kit.config.validation import validate
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.trainer import Trainer
from d2kit.inference.detector import Detector
from d2kit.modeling.building import build_model
from d2kit.modeling.deformable import use_torchvision

FASTER = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
FAST = "COCO-Detection/fast_rcnn_R_50_FPN_1x.yaml"
LVIS = "LVISv1-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"
PANOPTIC = "COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml"
MASKS = ["bbox", "segm"]
FAMILIES = {
    FAST: ["bbox"],
    "COCO-Detection/retinanet_R_50_FPN_1x.yaml": ["bbox"],
    "COCO-Detection/rpn_R_50_FPN_1x.yaml": ["box_proposals"],
    "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml": MASKS,
    "COCO-InstanceSegmentation/mask_rcnn_R_50_DC5_1x.yaml": MASKS,
    "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml": ["bbox", "keypoints"],
    PANOPTIC: ["sem_seg", *MASKS, *(["panoptic_seg"] if find_spec("panopticapi") else [])],
    "Cityscapes/mask_rcnn_R_50_FPN.yaml": ["segm"],
    LVIS: MASKS,
    "Misc/cascade_mask_rcnn_X_152_32x8d_FPN_IN5k_gn_dconv.yaml": MASKS,
    "Misc/mask_rcnn_R_50_FPN_3x_syncbn.yaml": MASKS,
    "Misc/semantic_R_50_FPN_1x.yaml": ["sem_seg"],
    "PascalVOC-Detection/faster_rcnn_R_50_FPN.yaml": ["bbox"],
}
PACKAGES = {LVIS: "lvis", "Cityscapes/mask_rcnn_R_50_FPN.yaml": "cityscapesscripts"}
ROTATED = {
    "MODEL.ANCHOR_GENERATOR.NAME": "RotatedAnchorGenerator",
    "MODEL.PROPOSAL_GENERATOR.NAME": "RRPN",
    "MODEL.RPN.BBOX_REG_WEIGHTS": [1, 1, 1, 1, 1],
    "MODEL.ROI_HEADS.NAME": "RROIHeads",
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignRotated",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": [10, 10, 5, 5, 1],
}


def train(config, more=None, *flags, output="run"):
    return main(
        ["train", "--config-file", config, *shrunk(config, more), "OUTPUT_DIR", output, *flags]
    )


def test_every_config_reads_as_in_detectron2_and_builds():
    assert len(CONFIGS) > 80
    built = set()
    for name in CONFIGS:
        stock, cfg = get_cfg(), load_config(ZOO / name)
        defaults = flatten(stock)
        stock.merge_from_file(str(ZOO / name))  # This runs RetinaNet's expression.
        values = flatten(cfg)
        given = {k: v for k, v in flatten(stock).items() if not same(v, defaults[k])}
        assert [key for key, value in given.items() if not same(values[key], value)] == [], name
        validate(cfg)
        model = repr(
            [v for k, v in values.items() if k.startswith("MODEL.") and k != "MODEL.WEIGHTS"]
        )
        if model not in built:
            built.add(model)
            with torch.device("meta"):
                assert build_model(cfg).pretrained_part() is not None, name


@pytest.mark.parametrize("config", FAMILIES)
def test_a_family_trains_and_scores_on_apn_if_it_has_an_fpn(config, benchmarks):
    if config in PACKAGES:
        pytest.importorskip(PACKAGES[config])
    assert train(config, on_apn(config)) == 0
    assert list(load("run/results.json")) == FAMILIES[config]
    assert any(".fusion." in key for key in read_weights("run").state) == bool(on_apn(config))


def test_detectron2s_path_resumes_exactly_and_predicts_things(benchmarks, capsys):
    more = {"INPUT.CROP.ENABLED": True, "SOLVER.STEPS": [], "SOLVER.WARMUP_ITERS": 0}
    job = prepare(make_request(PANOPTIC, opts=shrunk(PANOPTIC, more)))
    (whole := Trainer(job)).run()
    assert train(PANOPTIC, more | {"SOLVER.MAX_ITER": 1}) == 0
    assert "takes Detectron2's path, through DatasetMapper" in capsys.readouterr().err
    assert (
        train(PANOPTIC, more | {"DATALOADER.NUM_WORKERS": 1, "TEST.EVAL_PERIOD": 1}, "--resume")
        == 0
    )
    torch.testing.assert_close(
        read_weights("run").state, whole.checkpoint()["model"], rtol=0, atol=0
    )
    assert "mIoU" in Path("run/report.html").read_text()
    assert main(["predict", "run", "datasets/coco/val2017", "--output", "found"]) == 0
    assert "without its stuff" in capsys.readouterr().err


def test_lvis_is_scored_by_its_own_rules(benchmarks, monkeypatch):
    """False detections of a class that is not labelled exhaustively do not count."""
    pytest.importorskip("lvis")
    records = iter(DatasetCatalog.get("lvis_v1_val"))

    def truth_under_a_false_detection(self, batches, *_):
        objects = next(records)["annotations"]
        boxes = [BoxMode.convert(o["bbox"], o["bbox_mode"], BoxMode.XYXY_ABS) for o in objects]
        found = Instances(SIZE, pred_boxes=Boxes(torch.tensor([[0, 0, 2, 2], *boxes])))
        found.pred_classes = torch.tensor([1, *(o["category_id"] for o in objects)])
        found.scores = torch.linspace(0.9, 0.5, len(found))
        return [found]

    monkeypatch.setattr(Detector, "__call__", truth_under_a_false_detection)
    assert train(LVIS, {"MODEL.MASK_ON": False}) == 0
    scores = load("run/results.json")["bbox"]
    assert scores["AP"] == scores["APf"] == pytest.approx(100)


def test_rotated_boxes_keep_their_angle(benchmarks, capsys, monkeypatch):
    box = [48.0, 32.0, 40.0, 12.0, 30.0]
    objects = [{"bbox": box, "bbox_mode": BoxMode.XYWHA_ABS, "category_id": 0}]
    files = sorted(Path("datasets/coco/val2017").resolve().iterdir())
    records = [{"file_name": str(file), "annotations": objects} for file in files]
    monkeypatch.setitem(DatasetCatalog.data, "rotated", lambda: records)
    MetadataCatalog.get("rotated").thing_classes = ["bar"]
    more = ROTATED | {"DATASETS.TRAIN": ["rotated"], "DATASETS.TEST": ["rotated"]}

    batches = Trainer(prepare(make_request(FASTER, opts=shrunk(FASTER, more)))).batches
    seen = {tuple(x["instances"].gt_boxes.tensor[0].tolist()) for i in range(6) for x in batches[i]}
    assert {tuple(np.round(own, 3)) for own in seen} == {tuple(box), (*box[:4], -30)}
    assert train(FASTER, more | {"VIS_PERIOD": 2}) == 0
    assert len(load("run/inference/coco_instances_results.json")[0]["bbox"]) == 5
    assert main(["predict", "run", str(files[0]), "--output", "found"]) == 2
    assert "this model is for rotated boxes" in capsys.readouterr().err

    for angle, expected in ((30, 100), (-30, 0)):
        found = Instances(SIZE, scores=torch.ones(1), pred_classes=torch.zeros(1, dtype=int))
        found.pred_boxes = RotatedBoxes(torch.tensor([[*box[:4], angle]]))
        monkeypatch.setattr(Detector, "stock_outputs", lambda *_, x=found: [{"instances": x}])
        assert train(FASTER, more, "--eval-only") == 0
        assert load("run/results.json")["bbox"]["AP"] == pytest.approx(expected)


def test_what_detectron2s_path_lacks_is_named_before_training(benchmarks, shapes, capsys):
    Path("code.pkl").write_bytes(pickle.dumps(json.loads))
    for config, more, flags, message in (
        (PANOPTIC, {}, ["--data", str(shapes)], "has no label images for panoptic"),
        (FAST, {}, ["--data", str(shapes)], "has no proposals for val"),
        (FAST, {"DATASETS.PROPOSAL_FILES_TEST": ["code.pkl"]}, [], "code.pkl: would run code"),
        (FAST, {"INPUT.SPAN": 2}, [], "the mapper makes the samples"),
        (FAST, {"TEST.AUG.ENABLED": True}, [], "TEST.AUG takes upright boxes and masks"),
    ):
        assert train(config, more, *flags) == 2
        assert message in capsys.readouterr().err and not Path("run/config.yaml").exists()


def test_a_deformable_convolution_computes_as_detectron2s():
    layer = DeformConv(4, 6, 3, stride=2, padding=1, groups=2, activation=torch.relu)
    x, offset = torch.randn(2, 4, 9, 9), torch.randn(2, 18, 5, 5)
    expected = layer(x, offset)
    use_torchvision(layer)
    torch.testing.assert_close(layer(x, offset), expected)
