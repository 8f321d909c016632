"""Small datasets in every format, and short runs."""

import io
import json
import subprocess
import sys
from functools import cache
from pathlib import Path
from xml.sax.saxutils import escape

import cv2
import numpy as np
import onnxruntime
import torch
from PIL import Image

from d2kit.cli import main
from d2kit.commands.reproduce.finding import unused_by
from d2kit.config import load_settings
from d2kit.data.folders import Folder
from d2kit.data.synthetic import scene
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.evaluation.scoring import detection_limit, score

ROOT = Path(__file__).parents[1]
BOX = [8, 8, 40, 32]
FORMATS = ["coco", "voc", "yolo"]
# Any config, made small enough to take a few steps in a second.
TINY = {
    "MODEL.WEIGHTS": "",
    "MODEL.DEVICE": "cpu",
    "INPUT.LETTERBOX": 64,
    "INPUT.TEST_ZOOM": 1,
    "MODEL.FPN.OUT_CHANNELS": 32,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 8,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 50,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "MODEL.FOUNDATION.CHANNELS": 32,
    "MODEL.DIAGNET.HEAD.FC_DIM": 16,
    "MODEL.DIAGNET.HEAD.CLS_DIM": 16,
    "MODEL.DIAGNET.HEAD.BOX_DIM": 16,
    "TEST.DETECTIONS_PER_IMAGE": 10,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 2,
    "SPEED.RUNTIME": "pytorch",
}
ALL_DETECTIONS = {
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0,
    "MODEL.RETINANET.SCORE_THRESH_TEST": 0,
    "MODEL.DIAGNET.HEAD.SCORE_THRESH_TEST": 0,
}
DEFAULT = "default.yaml"
TINY_DEFAULT = {"MODEL.TIMM.NAME": "test_vit", "MODEL.TIMM.FROZEN": True, "SOLVER.TUNE.BLOCKS": 0}
APN, DIAGNET = "quick/apn_R_18.yaml", "quick/diagnet_R_18.yaml"
# In place of the quick configs' ResNet-18, which cannot be narrowed and is slow to train and save.
NARROW_RESNET = {
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
}
# For tests that must learn, or that compare numbers: so deep a random network magnifies rounding.
RESNET_18 = {
    "MODEL.RESNETS.DEPTH": 18,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 64,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 64,
}


def pairs(values):
    return [str(x) for pair in values.items() for x in pair]


@cache
def _unused(config):
    settings = load_settings(config, ["INPUT.LETTERBOX", 64])
    return unused_by(settings)


def tiny(config, more=None):
    """``TINY`` and ``more``, without the keys that the config's model does not read."""
    unused = _unused(str(config))
    values = TINY | (TINY_DEFAULT if config == DEFAULT else {"TEST.AMP": False})
    values |= (NARROW_RESNET if config in (APN, DIAGNET) else {}) | (more or {})
    return {key: value for key, value in values.items() if key not in unused}


def train_args(config, data, output, *flags, **opts):
    """Keywords are config keys with __ for the dot."""
    given = {key.replace("__", "."): value for key, value in opts.items()}
    source = ["--data", str(data)] if data else []
    return [
        "train",
        "--config-file",
        str(config),
        *source,
        *flags,
        *pairs(tiny(config) | given | {"OUTPUT_DIR": output}),
    ]


def train(*args, **opts):
    return main(train_args(*args, **opts))


def prepared(config, data, *flags, **opts):
    """The job that ``train`` would run."""
    given = {key.replace("__", "."): value for key, value in opts.items()}
    return prepare(make_request(config, data, pairs(tiny(config) | given), *flags))


def start(arguments, *launcher, **popen):
    command = [sys.executable, *launcher, "-m", "d2kit", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen)


def load(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(Path(path).read_text(), parse_constant=refuse)


def write_dataset(
    root, kind, images=None, classes=("cat",), splits=("train", "val"), size=(48, 64)
):
    """``images`` maps a file name to its (class, XYXY box) pairs; every split gets the same."""
    images = {"a.jpg": [("cat", BOX)]} if images is None else images
    root, (height, width) = Path(root), size
    for split in splits:
        folder = root / split / "images" if kind == "yolo" else root / split
        folder.mkdir(parents=True)
        coco = {"images": [], "annotations": []}
        coco["categories"] = [{"id": i, "name": name} for i, name in enumerate(classes, 1)]
        for number, (name, objects) in enumerate(images.items(), 1):
            Image.fromarray(scene(np.random.default_rng(number), *size)[0]).save(folder / name)
            coco["images"].append(
                {"id": number, "file_name": name, "height": height, "width": width}
            )
            xml, lines = "", ""
            for label, (x0, y0, x1, y1) in objects:
                w, h, index = x1 - x0, y1 - y0, classes.index(label)
                annotation = {"image_id": number, "category_id": index + 1, "bbox": [x0, y0, w, h]}
                coco["annotations"].append({"id": len(coco["annotations"]) + 1, **annotation})
                corners = (
                    f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
                )
                xml += (
                    f"<object>\n<name>{escape(label)}</name><bndbox>{corners}</bndbox></object>\n"
                )
                values = (x0 + w / 2) / width, (y0 + h / 2) / height, w / width, h / height
                lines += f"{index} " + " ".join(f"{v:.6f}" for v in values) + "\n"
            if kind == "voc":
                sizes = f"<size><width>{width}</width><height>{height}</height></size>"
                (folder / name).with_suffix(".xml").write_text(
                    f"<annotation>\n{sizes}\n{xml}</annotation>\n"
                )
            if kind == "yolo":
                (root / split / "labels").mkdir(exist_ok=True)
                (root / split / "labels" / name).with_suffix(".txt").write_text(lines)
        if kind == "coco":
            (folder / "annotations.json").write_text(json.dumps(coco, indent=1, ensure_ascii=False))
    if kind == "yolo":
        folders = "".join(f"{split}: {split}/images\n" for split in splits if split)
        (root / "data.yaml").write_text(
            f"{folders}names: {json.dumps(classes, ensure_ascii=False)}\n"
        )
    return root


def edit_json(path, change):
    data = json.loads(Path(path).read_text())
    change(data)
    Path(path).write_text(json.dumps(data))


def val(root):
    return Folder(root).read()["val"]


def box_ap(split, boxes=(BOX,), label=0, image=0):
    results = [
        {
            "image_id": image,
            "category_id": label,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "score": 1 - i / 1000,
        }
        for i, (x0, y0, x1, y1) in enumerate(boxes)
    ]
    return score(split, results, "bbox", detection_limit(split)).average_precision()["AP"]


def write_wad(root, videos=4, frames=2, size=(96, 128)):
    """Generated frames in WAD's layout: shapes as objects, a rider and an ignore region."""
    root, rng = Path(root), np.random.default_rng(0)
    for folder in ("train_color", "train_label", "train_video_list", "test"):
        (root / folder).mkdir(parents=True)
    for video, camera in np.ndindex(videos, 2):
        lines = []
        for frame in range(frames):
            stem = f"170908_06{video:02d}{frame:05d}_Camera_{camera + 5}"
            image, objects = scene(rng, *size)
            label = np.full(size, 255, np.uint16)
            for instance, o in enumerate(objects):
                value = (33, 36, 39)[o["category_id"] - 1] * 1000 + instance
                cv2.fillPoly(label, [np.int32(o["segmentation"]).reshape(-1, 2)], value)
            label[:3, :4], label[-4:, -6:] = 37000, 65535
            Image.fromarray(image).save(root / "train_color" / f"{stem}.jpg")
            cv2.imwrite(str(root / "train_label" / f"{stem}_instanceIds.png"), label)
            folder = f"road01_ins\\ColorImage\\Record{video:03d}\\Camera {camera + 5}"
            lines.append(f"{folder}\\{stem}.jpg\t{folder}\\{stem}_instanceIds.png\r\n")
        name = f"road01_cam_{camera + 5}_video_{video}_image_list_train.txt"
        (root / "train_video_list" / name).write_text("".join(lines))
    for number in range(2):
        Image.fromarray(scene(rng, *size)[0]).save(root / "test" / f"{number + 10:032x}.jpg")
    return root


def exported_at_any_size(module):
    """An ONNX Runtime session of a module on images (1, 3, H, W), traced at 64 x 64."""
    torch.onnx.export(
        module,
        (torch.randn(1, 3, 64, 64),),
        file := io.BytesIO(),
        input_names=["images"],
        dynamic_axes={"images": {2: "height", 3: "width"}},
        opset_version=18,
        dynamo=False,
    )
    return onnxruntime.InferenceSession(file.getvalue())
