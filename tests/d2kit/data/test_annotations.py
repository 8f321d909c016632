"""Faults in annotations, and their right results, in each format that can have them."""

import codecs
import json

import numpy as np
import pytest
from helpers import APN, BOX, DIAGNET, FORMATS, box_ap, edit_json, load, train, val, write_dataset
from pycocotools import mask as mask_util

from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.utils import files
from d2kit.utils.errors import UserError

SQUARE = [8, 8, 40, 8, 40, 32, 8, 32]
LABEL_FILE = {"coco": "val/annotations.json", "voc": "val/a.xml", "yolo": "val/labels/a.txt"}
every_format = pytest.mark.parametrize("kind", FORMATS)


def coco(change, objects=1, splits=("val",)):
    root = write_dataset("data", "coco", {"a.jpg": [("cat", BOX)] * objects})
    for split in splits:
        edit_json(root / split / "annotations.json", change)
    return root


def rewrite(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@every_format
def test_the_clean_file_scores_100_without_info_area_or_iscrowd(kind):
    split = val(write_dataset("data", kind))
    assert (box_ap(split), split.boxes.tolist(), split.problems) == (100, [BOX], [])
    assert box_ap(split, [[8, 8, 40, 27]]) == pytest.approx(60)


def test_annotation_ids_that_are_zero_or_repeated():
    def change(data):
        data["annotations"][1]["bbox"] = [42, 2, 20, 20]
        for annotation in data["annotations"]:
            annotation["id"] = 0

    assert box_ap(val(coco(change, objects=2)), [BOX, [42, 2, 62, 22]]) == 100


def test_classes_are_mapped_by_name_and_results_keep_their_ids(tmp_path):
    root = write_dataset("data", "coco", {"a.jpg": [("c", BOX)]}, ("a", "b", "c"))
    for split, ids in (("train", {"a": 0, "b": 7, "c": 42}), ("val", {"c": 7, "a": 42})):
        categories = [{"id": i, "name": name} for name, i in ids.items()]
        edit_json(root / split / "annotations.json", lambda d, c=categories: d.update(categories=c))
        edit_json(
            root / split / "annotations.json",
            lambda d, i=ids: d["annotations"][0].update(category_id=i["c"]),
        )
    splits = Folder(root).read()
    assert splits["train"].classes == splits["val"].classes == ["a", "b", "c"]
    assert splits["train"].labels.tolist() == splits["val"].labels.tolist() == [2]
    assert (
        train(
            DIAGNET,
            root,
            "run",
            MODEL__DIAGNET__HEAD__SCORE_THRESH_TEST=0,
            TEST__DETECTIONS_PER_IMAGE=300,
        )
        == 0
    )
    assert {r["category_id"] for r in load("run/inference/coco_instances_results.json")} == {7, 42}


@pytest.mark.parametrize("name", ["sub\\a.jpg", "C:\\Users\\x\\a.jpg", "/gone/a.jpg", "A.JPG"])
def test_string_ids_and_foreign_paths(name):
    def change(data):
        data["images"][0].update(id="frame one", file_name=name)
        data["annotations"][0].update(
            image_id="frame one", bbox=["8", "8.0", 32, 24], category_id="1"
        )

    split = val(coco(change))
    assert (box_ap(split), split.image_ids, split.problems) == (100, ["frame one"], [])


@pytest.mark.parametrize("polygon", [[[8, 8, 40, 32]], [[]], [], None, [[1, 2, 3, 4, 5, 6, 7]]])
def test_an_unusable_polygon_keeps_its_box(polygon):
    def change(data):
        data["annotations"][0]["segmentation"] = [SQUARE]
        data["annotations"][1]["segmentation"] = polygon

    split = val(coco(change, objects=2))
    assert split.masks.present.tolist() == [True, False] and split.boxes.tolist() == [BOX, BOX]
    assert [
        "annotations[1]" in p.record and "mask skipped" in p.message for p in split.problems
    ] == [True]


def test_rle_polygons_and_missing_masks_train_together():
    def change(data):
        rle = mask_util.frPyObjects([SQUARE], 48, 64)[0]
        flips = np.flatnonzero(np.diff(mask_util.decode(rle).T.ravel())) + 1
        plain = {"size": [48, 64], "counts": np.diff(flips, prepend=0, append=48 * 64).tolist()}
        masks = [{**rle, "counts": rle["counts"].decode()}, plain, [SQUARE], SQUARE, [[1, 2]]]
        for annotation, mask in zip(data["annotations"], masks, strict=True):
            annotation["segmentation"] = mask

    root = coco(change, objects=5, splits=("train", "val"))
    assert val(root).areas.tolist() == [32 * 24] * 5
    assert train(APN, root, "run", DATALOADER__NUM_WORKERS=1) == 0
    assert set(load("run/results.json")) == {"bbox", "segm"}


def test_only_crowds(capsys):
    root = coco(lambda data: data["annotations"][0].update(iscrowd=1), splits=("train",))
    assert train(DIAGNET, root, "run") == 2
    assert "crowds are not training targets" in capsys.readouterr().err


@every_format
def test_boxes_without_size_or_past_the_edge(kind):
    boxes = [[20, 20, 20, 30], [30, 30, 25, 20], [50, 30, 80, 60], [70, 10, 90, 20], BOX]
    split = val(write_dataset("data", kind, {"a.jpg": [("cat", box) for box in boxes]}))
    assert split.boxes.tolist() == [[50, 30, 64, 48], BOX]
    assert box_ap(split, split.boxes.tolist()) == 100
    first = {"coco": "annotations[0]", "voc": "object 1", "yolo": "line 1"}[kind]
    assert len(split.problems) == 4 and split.problems[0].record.startswith(first)
    assert all(p.file.endswith(LABEL_FILE[kind]) for p in split.problems)


@every_format
def test_images_without_objects_are_kept(kind):
    root = write_dataset("data", kind, {"a.jpg": [("cat", BOX)], "b.jpg": [], "c.jpg": []})
    (root / "val/labels/c.txt").unlink(missing_ok=True)
    assert val(root).counts.tolist() == [1, 0, 0]
    assert box_ap(val(root), image=1) == 0


@pytest.mark.parametrize("name", ["a.JPG", "a.png"])
def test_voc_as_tools_write_it(name):
    root = write_dataset("data", "voc", {name: [("cat", [8, 8, 45.7, 32])]})
    rewrite(root / "val/a.xml", "<width>64</width><height>48", "<width>0</width><height>0")
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    part = f"<part><name>ear</name><bndbox>{corners}</bndbox></part>"
    rewrite(root / "val/a.xml", "<object>", f"<filename>other.jpg</filename><object>{part}")
    split = val(root)
    assert (split.boxes.tolist(), split.sizes.tolist()) == ([[8, 8, 45.7, 32]], [[48, 64]])
    assert (split.classes, split.problems) == (["cat"], [])


def test_a_difficult_object_counts_neither_way_and_is_trained_on():
    hard = [42, 2, 62, 22]
    root = write_dataset("data", "voc", {"a.jpg": [("cat", BOX), ("cat", hard)]})
    rewrite(root / "val/a.xml", "<bndbox><xmin>43", "<difficult>1</difficult><bndbox><xmin>43")
    assert box_ap(val(root)) == box_ap(val(root), [hard, BOX]) == 100
    assert box_ap(val(root), [[44, 4, 50, 10], BOX]) == 50
    assert val(root).counts.tolist() == [2]


@every_format
def test_bom_crlf_blank_lines_accents_and_spaces(kind):
    name = "crème brûlée"
    root = write_dataset("mes données", kind, {"été 1.jpg": [(name, BOX)]}, (name,))
    for file in root.rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_bytes(
                codecs.BOM_UTF8 + b"\r\n" + file.read_bytes().replace(b"\n", b"\r\n\r\n")
            )
    split = val(root)
    assert (box_ap(split), split.classes, split.problems) == (100, [name], [])


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("coco", '"category_id": 1', '"category_id": 9', "category 9"),
        ("coco", '"categories"', '"kinds"', "categories"),
        ("coco", " ]\n}", "", "JSON"),
        ("voc", "<xmin>9", "<xmin>9,5", "9,5"),
        ("voc", "</annotation>", "", "XML"),
        ("yolo", "0 0.375", "3 0.375", "class 3"),
        ("yolo", "0.375000", "0,375", "0,375"),
        ("yolo", "0.375000", "24", "pixels"),
        ("yolo", "\n", " 0.9\n", "6 numbers"),
    ],
)
def test_ambiguous_files_are_refused_by_name(kind, old, new, cause, capsys):
    root = write_dataset("data", kind)
    rewrite(root / LABEL_FILE[kind], old, new)
    assert train(DIAGNET, root, "run") == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert LABEL_FILE[kind] in message and cause in message


def test_a_name_typed_in_two_ways_is_one_class():
    names = ("café dog", "cafe\u0301\xa0dog ")
    assert val(
        write_dataset("data", "voc", {"a.jpg": [(n, BOX) for n in names]}, names)
    ).classes == ["café dog"]


def test_fractions_and_repeated_image_ids_are_errors():
    def change(data):
        data["annotations"][0]["bbox"] = [0.1, 0.1, 0.5, 0.5]
        data["images"] *= 2

    with pytest.raises(UserError, match="(?s)fractions.*2 images have this id"):
        val(coco(change)).raise_errors()


def test_yolo_polygons_and_names_that_look_like_values():
    root = write_dataset("data", "yolo")
    (root / "data.yaml").write_text(
        "path: /gone\ntrain: ../train/images\nval: val\nnames: {0: no, 1: 007}\n"
    )
    (root / "val/labels/a.txt").write_text("1 0.125 0.25 0.625 0.25 0.625 0.75")
    split = val(root)
    assert (split.classes, split.labels.tolist()) == (["no", "007"], [1])
    assert json.loads(split.masks[0]) == [[8, 12, 40, 12, 40, 36]]
    assert split.boxes.tolist() == [[8, 12, 40, 36]]


def test_a_file_past_the_limit_is_refused_unread(capsys):
    root = write_dataset("data", "coco")
    with open(root / "val/annotations.json", "ab") as file:
        file.truncate(files.MAX_JSON_BYTES + 1)  # sparse
    assert main(["check", str(root)]) == 2
    assert "annotations.json: 4,096 MiB is over the limit" in capsys.readouterr().err
