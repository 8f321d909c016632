"""What each labelling tool writes, against shapes that are drawn independently."""

import base64
import io
import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
from detectron2.data.datasets import register_coco_instances
from helpers import BOX, edit_json, val, write_dataset
from PIL import Image
from pycocotools import mask as mask_util

from d2kit.data import catalog
from d2kit.data.folders import Folder
from d2kit.data.formats.csv_numbers import Numbers
from d2kit.ops import segmentations
from d2kit.utils.errors import UserError

RING = np.zeros((48, 64), bool)
RING[8:32, 8:40], RING[12:20, 15:30] = True, False


def read(name, content, image="a.jpg"):
    Path("data", image).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 48)).save(Path("data", image))
    text = content if isinstance(content, str) else json.dumps(content)
    Path("data", name).write_bytes(text.encode())
    return Folder("data").read()["train"]


def mask_of(split, index):
    rle = segmentations.to_rle(segmentations.parse(split.masks[index]), 48, 64)
    return mask_util.decode(rle) > 0


def names(split):
    return [split.classes[label] for label in split.labels]


def runs(flat):
    """Lengths of off and on."""
    return np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=flat.size)


def coco(**fields):
    root = write_dataset("data", "coco")
    edit_json(root / "val/annotations.json", lambda data: data["annotations"][0].update(fields))
    return val(root)


@pytest.mark.parametrize(("attributes", "count"), [({"occluded": False}, 1), (None, 0)])
def test_cvats_painted_masks_are_objects_and_cocos_crowds_are_not(attributes, count):
    rle = {"size": [48, 64], "counts": runs(RING.T.ravel()).tolist()}
    assert coco(iscrowd=1, segmentation=rle, attributes=attributes).counts.tolist() == [count]


@pytest.mark.parametrize("degrees", [0, 30, 90, 200])
def test_cvats_rotated_boxes(degrees):
    corners = cv2.boxPoints(((24, 20), (32, 24), degrees))
    split = coco(segmentation=[], attributes={"occluded": False, "rotation": degrees})
    assert split.boxes[0] == pytest.approx([*corners.min(0), *corners.max(0)], abs=1e-3)


def test_floats_and_nan_where_they_are_harmless():
    split = coco(iscrowd=0.0, area=math.nan, id=math.nan, image_id=1.0, score=math.inf)
    assert (split.boxes.tolist(), split.areas.tolist(), split.problems) == ([BOX], [768], [])


def test_roboflows_parent_category_in_a_registered_dataset():
    root = write_dataset("data", "coco")
    parent = {"id": 0, "name": "cat", "supercategory": "none"}
    edit_json(root / "val/annotations.json", lambda data: data["categories"].insert(0, parent))
    register_coco_instances("with_parent", {}, "data/val/annotations.json", "data/val")
    for split in (catalog.load_split("with_parent"), val(root)):
        assert (split.category_ids, split.labels.tolist()) == ({"cat": 1}, [0])


def test_cvat_xml():
    rle = ", ".join(map(str, runs(RING[8:32, 8:40].ravel())))
    split = read(
        "annotations.xml",
        f"""<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>
        <meta><task><labels><label><name>unused</name></label></labels></task></meta>
        <image id="0" name="a.jpg" width="64" height="48">
          <box label="a" xtl="12" ytl="20" xbr="52" ybr="30" rotation="90.00"/>
          <mask label="b" rle="{rle}" left="8" top="8" width="32" height="24"/>
          <ellipse label="c" cx="30" cy="24" rx="20" ry="10" rotation="90"/>
          <polygon label="d" points="0,0;9,0;9,9" group_id="1"/>
          <polygon label="d" points="20,20;29,20;29,29" group_id="1"/>
          <points label="e" points="1,1"/>
        </image></annotations>""",
        "images/a.jpg",
    )
    assert split.boxes.tolist() == [[27, 5, 37, 45], BOX, [20, 4, 40, 44], [0, 0, 29, 29]]
    assert split.classes == ["a", "b", "c", "d", "unused"]
    assert np.array_equal(mask_of(split, 1), RING)
    assert split.areas[2] == pytest.approx(math.pi * 200, rel=0.03)
    assert any("1 points" in problem.message for problem in split.problems)


def test_cvat_xml_of_a_video():
    box = '<box frame="{}" outside="{}" xtl="8" ytl="8" xbr="40" ybr="32"/>'
    meta = "<meta><job><start_frame>0</start_frame><stop_frame>1</stop_frame></job></meta>"
    track = f'<track id="0" label="cat">{box.format(0, 0)}{box.format(1, 1)}</track>'
    Path("data/images").mkdir(parents=True)
    for frame in range(2):
        Image.new("RGB", (64, 48), (frame, 0, 0)).save(f"data/images/frame_{frame:06d}.PNG")
    Path("data/annotations.xml").write_text(f"<annotations>{meta}{track}</annotations>")
    splits = Folder("data").read()
    assert (splits["train"].boxes.tolist(), splits["val"].counts.tolist()) == ([BOX], [0])


def test_labelme():
    Image.fromarray(RING[8:32, 8:40].astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    shapes = [
        {"shape_type": "rectangle", "points": [[40, 8], [8, 32]]},
        {"shape_type": "circle", "points": [[30, 20], [33, 24]]},
        {"shape_type": "polygon", "points": [[0, 0], [9, 0], [9, 9]], "group_id": 0},
        {"shape_type": "polygon", "points": [[20, 20], [29, 20], [29, 29]], "group_id": 0},
        {"shape_type": "mask", "points": [[8, 8], [39, 31]]},
        {"shape_type": "point", "points": [[1, 1]]},
    ]
    shapes[4]["mask"] = base64.b64encode(png.getvalue()).decode()
    content = {"shapes": [{"label": "cat", **shape} for shape in shapes], "imageData": None}
    split = read(
        "b.json", content | {"imagePath": "..\\a.jpg", "imageHeight": 48, "imageWidth": 64}
    )
    assert split.boxes.tolist() == [BOX, [25, 15, 35, 25], [0, 0, 29, 29], BOX]
    assert np.array_equal(mask_of(split, 3), RING)


def brush(mask):
    """Label Studio's bits: the count, the word's size, four sizes of lengths, then repeats."""
    flat = np.repeat(mask.ravel(), 4)
    bits = f"{flat.size:032b}{7:05b}" + "1111" * 4
    for number, length in enumerate(runs(flat)):
        bits += f"100{length - 1:016b}{number % 2 * 255:08b}"
    return np.packbits(list(map(int, bits))).tolist()


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio(minimal):
    values = [
        {"x": 50, "y": 25, "width": 25, "height": 25, "rotation": 90, "rectanglelabels": ["a"]},
        {"points": [[0, 0], [50, 0], [50, 50]], "polygonlabels": ["b"]},
        {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["c"]},
        {"format": "rle", "rle": brush(RING), "brushlabels": ["d"]},
    ]
    size = {"original_width": 64, "original_height": 48}
    data = {"image": "/data/upload/3/1f2e3d4c-my%20cat.jpg"}
    done = {"result": [{"id": f"r{i}", "value": value, **size} for i, value in enumerate(values)]}
    tasks = [
        {"data": data, "annotations": [done, {"was_cancelled": True, "result": []}]},
        {"data": {"image": "unseen.jpg"}, "annotations": [], "predictions": [done]},
    ]
    if minimal:
        tasks = [{**data, "annotation_id": 1, "label": [value | size for value in values]}]
    split = read("project-3-at-2024.json", tasks, "images/my cat.jpg")
    assert split.boxes.tolist() == [[20, 12, 32, 28], [0, 0, 32, 24], [16, 12, 48, 36], BOX]
    assert (names(split), len(split)) == (list("abcd"), 1)
    assert np.array_equal(mask_of(split, 3), RING)


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,cat,8,8,40.5,32\n",
        "C:\\data\\a.jpg,8,8,40.5,32,cat\n",
        "\ufeffsep=;\r\nBoxes;;\r\n\r\nFile Name;Label;X1;Y1;X2;Y2;\r\na.jpg;cat;8;8;40,5;32;\r\n;",
        'image\tx\ty\twidth\theight\tclass\r"a"\t8\t8\t32.5\t24\t"cat"\r',
        ",label,image_path,x_center,y_center,w,h\n0, cat ,a.jpg,24.25,20,3.25E+01,24\n",
        'file,xmin,ymin,xmax,ymax,name\na.jpg,8,8,"40,5",32,cat\na.jpg,,,,,\n',
    ],
)
def test_csv_as_spreadsheets_save_it(text):
    split = read("boxes.csv", text)
    assert (split.boxes.tolist(), names(split), split.problems) == ([[8, 8, 40.5, 32]], ["cat"], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('a.jpg,8,8,"1,040",32,cat', "line 2: 1,040 may be a thousand"),
        ("a.jpg,8,8,40,5,32,cat", "line 2: it has more cells"),
        (",8,8,40,32,cat", "line 2: it names no image"),
        ("a.jpg,8,8,4O,32,cat", "line 2: expected a number"),
    ],
)
def test_csv_that_is_ambiguous(row, cause):
    with pytest.raises(UserError, match=cause):
        read("boxes.csv", f"file,xmin,ymin,xmax,ymax,class\n{row}\n").raise_errors()


@pytest.mark.parametrize(
    "cells", [("1,040.5", "2,000"), ("1.040,5", "2.000"), ("1 040,5", "2 000")]
)
def test_csv_with_grouped_digits(cells):
    assert list(map(Numbers(cells, ";"), cells)) == [1040.5, 2000]


def test_csv_with_class_numbers():
    Path("data").mkdir()
    Path("data/classes.csv").write_text("dog,0\ncat,1\n")
    assert names(read("boxes.csv", "a.jpg,8,8,40,32,1\n")) == ["cat"]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (" 7", ""),
        (" 0.91 1", "track id"),
        (" 0.91 17", "track id"),
        (" .4 .4 2 0 0 0", "kpt_shape"),
    ],
)
def test_yolo_lines_with_more_columns(ending, cause):
    split = read("a.txt", f"0 0.375 0.416667 0.5 0.5{ending}\n")
    if cause:
        with pytest.raises(UserError, match=f"a.txt: line 1: .*{cause}"):
            split.raise_errors()
    else:
        assert (split.boxes.tolist(), split.problems) == ([BOX], [])
