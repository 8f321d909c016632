"""Layouts as people make them: the splits are kept, and every file is used or named."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import BOX, DIAGNET, load, train
from PIL import Image, ImageEnhance

import d2kit
from d2kit.cli import main
from d2kit.data.survey import survey
from d2kit.utils.errors import UserError

LINE = "0 0.375 0.416667 0.5 0.5\n"
XML = (
    "<annotation><object><name>{}</name><bndbox><xmin>9</xmin><ymin>9</ymin>"
    "<xmax>40</xmax><ymax>32</ymax></bndbox></object></annotation>"
)
KINDS = ["coco", "voc", "yolo", "labelme", "csv", "cvat", "studio"]


def put(name, content=None, root="data"):
    """A text file, or a picture that is like no other."""
    path = Path(root, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        rng = np.random.default_rng(zlib.crc32(str(path).encode()))
        Image.fromarray(rng.integers(0, 200, (12, 16, 3), np.uint8)).resize((64, 48)).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def labelled(kind, stems, name="cat", root="data"):
    """images/STEM.jpg, each with one object at BOX, and their labels elsewhere."""
    files = [f"{stem}.jpg" for stem in stems]
    for stem, file in zip(stems, files, strict=True):
        put(f"images/{file}", root=root)
        shape = {"label": name, "shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}
        own = {
            "voc": ("xml", XML.format(name)),
            "yolo": ("txt", LINE),
            "labelme": ("json", {"shapes": [shape], "imagePath": file}),
        }
        if kind in own:
            put(f"marks/{stem}.{own[kind][0]}", own[kind][1], root)
    box = f'<box label="{name}" xtl="8" ytl="8" xbr="40" ybr="32"/>'
    value = {"x": 12.5, "y": 100 / 6, "width": 50, "height": 50, "rectanglelabels": [name]}
    result = [{"original_width": 64, "original_height": 48, "value": value}]
    coco = {
        "images": [{"id": i, "file_name": file} for i, file in enumerate(files)],
        "annotations": [
            {"image_id": i, "category_id": 1, "bbox": [8, 8, 32, 24]} for i in range(len(files))
        ],
        "categories": [{"id": 1, "name": name}],
    }
    frames = "".join(f'<image name="{file}">{box}</image>' for file in files)
    tasks = [{"data": {"image": file}, "annotations": [{"result": result}]} for file in files]
    whole = {
        "yolo": ("classes.txt", name),
        "coco": ("all.json", coco),
        "csv": ("all.csv", "".join(f"{file},8,8,40,32,{name}\n" for file in files)),
        "cvat": ("all.xml", f"<annotations>{frames}</annotations>"),
        "studio": ("all.json", tasks),
    }
    if kind in whole:
        put(*whole[kind], root)


def members(found):
    home = Path("data/images").absolute()
    return {
        name: sorted(Path(f).relative_to(home).with_suffix("").as_posix() for f in split.files)
        for name, split in found.splits.items()
    }


def said(found):
    return "\n".join(map(str, found.problems))


@pytest.mark.parametrize("kind", KINDS)
def test_folders_are_splits_and_an_unknown_one_is_named(kind):
    labelled(kind, ["Train/0", "Train/deep/0", "valid/0", "Test/0", "pruebas/0"])
    found = survey(["data"])
    assert members(found) == {
        "train": ["Train/0", "Train/deep/0"],
        "val": ["valid/0"],
        "test": ["Test/0"],
    }
    assert all(np.allclose(split.boxes, BOX) for split in found.splits.values())
    assert all("pruebas" in str(p) and "unknown name" in str(p) for p in found.problems)
    assert found.problems


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", ["", "ImageSets/Main/", "meta/Splits/"])
def test_lists_are_splits_wherever_they_lie(kind, place):
    labelled(kind, ["0", "a/0", "a/1", "b/0", "b/1"])
    put(f"{place}train.txt", "0\r\n\r\nA\\0.JPG\r\n")
    put(f"{place}Val.txt", "/gone/images/b/0.jpg\n./a/1\n")
    found = survey(["data"])
    assert members(found) == {"train": ["0", "a/0"], "val": ["a/1", "b/0"]}
    assert "b/1.jpg: image: not used, in no split list" in said(found)


@pytest.mark.parametrize("kind", KINDS)
def test_files_of_other_programs_are_passed_over(kind):
    labelled(kind, ["train/0", "val/0"])
    put("README.txt", "############################\nExported on a Tuesday\n")
    put("val_metrics.json", {"bbox": {"AP50": 3}})
    put("runs/val/predictions.json", [{"image_id": 0, "bbox": [1, 2, 3, 4], "score": 1}])
    put("runs/args.yaml", "name: train\nval: true\n")
    put("runs/results.csv", "epoch,loss\n1,2\n")
    put("images/train/0.jpg.aux.xml", "<PAMDataset/>")
    put("__MACOSX/images/train/._0.jpg", "x")
    found = survey(["data"])
    assert (members(found), found.problems) == ({"train": ["train/0"], "val": ["val/0"]}, [])


@pytest.mark.parametrize("seed", range(12))
def test_every_file_is_used_or_named(seed, capsys):
    rng = np.random.default_rng(seed)
    folders = rng.choice(["", "train/", "val/", "test/", "other/"], 8)
    labelled(KINDS[seed % len(KINDS)], [f"{folder}{i}" for i, folder in enumerate(folders)])
    strays = [put("more/x.png"), put("more/y.txt", LINE), put("lists/odd.txt", "0\n1\n")]
    strays += [put("old/obj.names", "bird\n"), put("z.csv", "9.jpg,1,1,5,5,dog\n")] * (seed % 2)
    main(["check", "data", "--json"])
    files = json.loads(capsys.readouterr().out or "null")["files"]
    total = sum(path.is_file() for path in Path("data").rglob("*"))
    assert sum(files["used"].values()) + len(files["unused"]) == total
    assert str(strays[0].absolute()) in [entry["file"] for entry in files["unused"]]


def test_yolo_labels_pair_in_any_case_and_with_the_images_suffix():
    put("classes.txt", "cat\n")
    for image, label in [
        ("Images/a.JPG", "Labels/A.TXT"),
        ("Images/b.png", "Labels/b.png.txt"),
        ("Images/cam1/0.jpg", "Labels/Cam1/0.txt"),
        ("Images/cam2/1.jpg", "Labels/cam2/1.txt"),
    ]:
        put(image), put(label, LINE)
    put("Images/cam2/0.jpg")  # a background, which must not take cam1's label
    put("preview/a.jpg")
    found = survey(["data"])
    counts = [n for split in found.splits.values() for n in split.counts.tolist()]
    assert sorted(counts) == [0, 1, 1, 1, 1] and "preview/a.jpg" in said(found)


@pytest.mark.parametrize("described", [False, True])
def test_class_lists_are_matched_by_name(described):
    for split, names in (("train", "cat\ndog\n"), ("val", "dog\ncat\n")):
        put(f"images/{split}/0.jpg"), put(f"labels/{split}/0.txt", LINE)
        put(f"labels/{split}/classes.txt", names)
    if described:
        put("data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]\n")
    found = survey(["data"])
    assert [s.classes[s.labels[0]] for s in found.splits.values()] == ["cat", "dog"]
    assert ("labels/val/classes.txt" in said(found)) == described


@pytest.mark.parametrize(
    ("spec", "classes"),
    [
        ("names: [cat]", ["cat"]),
        ("train: images/train\nnames: {0: cat}", ["cat"]),
        ("train: images/train\nval: images/val\nnc: 2", ["0", "1"]),
        ("train: [images/train/0.jpg]\nvalidation: IMAGES\\val\nnames: [cat]", ["cat"]),
        ("path: images\ntrain: train\ndev: val\nnames: [cat]", ["cat"]),
    ],
)
def test_a_data_yaml_with_few_keys(spec, classes):
    for split in ("train", "val"):
        put(f"images/{split}/0.jpg"), put(f"labels/{split}/0.txt", LINE)
    put("data.yaml", spec)
    found = survey(["data"])
    assert members(found) == {"train": ["train/0"], "val": ["val/0"]}
    assert (found.splits["val"].classes, found.splits["val"].boxes.tolist()) == (classes, [BOX])


@pytest.mark.parametrize("given", ["data", "data/data.yaml"])
def test_the_path_key_is_obeyed(given):
    for root, line in (("data", LINE), ("elsewhere", "1" + LINE[1:])):
        for split in ("train", "val"):
            put(f"images/{split}/0.jpg", root=root), put(f"labels/{split}/0.txt", line, root)
    put("data.yaml", "path: ../elsewhere\ntrain: images/train\nval: images/val\nnames: [a, b]")
    assert [split.labels.tolist() for split in survey([given]).splits.values()] == [[1], [1]]


def test_darknet():
    for i in range(3):
        put(f"obj_train_data/{i}.jpg"), put(f"obj_train_data/{i}.txt", LINE)
    put("obj.names", "cat\ndog\n")
    put("obj.data", "classes = 2\ntrain = data/a.txt\nvalid = data/b.txt\nnames = data/obj.names\n")
    put("a.txt", "data/obj_train_data/0.jpg\ndata/obj_train_data/2.jpg\n")
    put("b.txt", "data/obj_train_data/1.jpg\n")
    found = survey(["data"])
    assert [split.image_ids for split in found.splits.values()] == [["0", "2"], ["1"]]
    assert (found.splits["val"].classes, found.problems) == (["cat", "dog"], [])


def test_one_voc_export_for_each_split():
    for split in ("train", "val"):
        put(f"{split}/JPEGImages/0.jpg"), put(f"{split}/Annotations/0.xml", XML.format("cat"))
        put(f"{split}/ImageSets/Main/default.txt", "0\n")
    found = survey(["data"])
    assert [Path(s.files[0]).parts[-3] for s in found.splits.values()] == ["train", "val"]
    assert found.problems == []


def test_a_second_format_is_named():
    labelled("coco", ["train/0", "val/0"])
    put("more/r.jpg"), put("more/r.xml", XML.format("cat"))
    assert "more/r.xml: label file: not used, of the VOC format" in said(survey(["data"]))


def damage():
    data = bytearray(put("images/train/0.png").read_bytes())
    data[100:400] = bytes(300)
    Path("data/images/train/0.jpg").unlink()
    Path("data/images/train/0.png").write_bytes(data)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda: put("ImageSets/Main/train.txt", ""), 2),
        (lambda: put("ImageSets/Main/val.txt", "val/0\nval/9\n"), 2),
        (lambda: [shutil.rmtree(f"data/{top}/train") for top in ("images", "marks")], 2),
        (damage, 2),
        (lambda: Path("data/images/test/0.jpg").unlink(), 0),
    ],
)
def test_check_fails_exactly_when_training_does(change, status, capsys):
    labelled("voc", ["train/0", "train/1", "val/0", "test/0"])
    put("stray.jpg")
    change()
    assert main(["check", "data", "--json"]) == status
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert train(DIAGNET, "data", "run") == status
    log, wanted = capsys.readouterr().err, "error" if status else "warning"
    messages = [p["message"] for p in problems if p["severity"] == wanted]
    assert messages and all(message in log for message in messages)


EDITS = [
    lambda image: image.resize((128, 128)),
    lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    lambda image: image.transpose(Image.Transpose.ROTATE_90),
    lambda image: ImageEnhance.Brightness(image).enhance(1.2),
]


def test_copies_across_splits_are_reported():
    labelled("yolo", [f"{split}/{i}" for split in ("train", "val") for i in range(8)])
    for i, edit in enumerate(EDITS):
        edit(Image.open(f"data/images/train/{i}.jpg")).save(f"data/images/val/{i}.jpg", quality=60)
    shutil.copy("data/images/train/5.jpg", "data/images/val/4.jpg")
    near, same = (problem.message for problem in survey(["data"]).problems)
    assert near.startswith("4 of the 8 val images have a near-identical")
    assert same.startswith("1 of the 8 val") and "val/4.jpg = images/train/5.jpg" in same


@pytest.mark.parametrize("by_name", [True, False])
def test_a_made_split_keeps_copies_together(by_name):
    pattern = "p{}_jpg.rf.{:032x}" if by_name else "p{}_{}"
    stems = [[pattern.format(photo, copy) for copy in range(3)] for photo in range(10)]
    labelled("yolo", sum(stems, []))
    for first, *others in [] if by_name else stems:
        for stem, edit in zip(others, EDITS, strict=False):
            edit(Image.open(f"data/images/{first}.jpg")).save(f"data/images/{stem}.jpg")
    found = survey(["data"])
    train_photos, val_photos = ({s[:2] for s in own} for own in members(found).values())
    assert (len(train_photos), len(val_photos), len(found.splits["val"])) == (8, 2, 6)
    assert found.problems == []


def test_a_made_split_keeps_each_class_in_train():
    labelled("voc", list(map(str, range(10))))
    first = members(survey(["data"]))["val"]
    put(f"marks/{first[0]}.xml", XML.format("zebra"))
    second = members(survey(["data"]))["val"]
    assert len(second) == 2 and first[0] not in second and first[1] in second


@pytest.mark.parametrize(
    ("name", "other", "warning"),
    [
        ("Person", "person", "nearly"),
        ("helmet", "helmt", "nearly"),
        ("person", "perosn", "nearly"),
        ("stop sign", "stop_sign", "nearly"),
        ("cat", "", "empty"),
        ("RBC", "WBC", ""),
        ("class1", "class2", ""),
    ],
)
def test_likely_slips_in_names(name, other, warning):
    labelled("voc", [*(f"train/{i}" for i in range(6)), "val/0"], name)
    for i in range(3):
        put(f"marks/train/{i}.xml", XML.format(other))
    text = said(survey(["data"]))
    assert warning in text if warning else text == ""


def test_a_repeated_box_and_a_class_that_only_val_has():
    labelled("yolo", ["train/0", "val/0"])
    put("classes.txt", "cat\ndog\n"), put("marks/val/0.txt", ("1" + LINE[1:]) * 2)
    found = survey(["data"])
    assert found.splits["val"].boxes.tolist() == [BOX]
    assert "line 2: it repeats" in said(found) and "dog: has no object in train" in said(found)


def test_several_datasets_train_as_one(capsys):
    labelled("coco", ["train/0", "val/0"])
    labelled("csv", list("01234"), "dog", root="second")
    assert train(DIAGNET, "data", "run", "--data", "second") == 0
    assert "train: 5 images" in (log := capsys.readouterr().err) and "val: 2 images" in log
    (key,) = load("run/split.json")["val"]

    labelled("csv", list(map(str, range(30))), "dog", root="second")
    found = survey(["data", "second"], held_out=[key])
    assert found.held_out == [key] and found.splits["val"].classes == ["cat", "dog"]
    assert found.splits["val"].labels.tolist() == [0, 1]
    with pytest.raises(UserError, match="give each dataset once"):
        d2kit.train(DIAGNET, data=["data", Path("data")], opts=["OUTPUT_DIR", "other"])


def test_datasets_that_are_named_as_splits(capsys):
    for split in ("train", "valid"):
        labelled("voc", list("01234"), root=split)
    assert main(["check", "train", "--data", "valid", "--json"]) == 0
    splits = json.loads(capsys.readouterr().out)["splits"]
    assert {name: own["images"] for name, own in splits.items()} == {"train": 5, "val": 5}


def test_a_copy_in_another_dataset_stays_on_its_side():
    labelled("voc", list(map(str, range(10))))
    labelled("voc", ["train/0", "val/0"], root="second")
    first = members(survey(["data"]))["val"][0]
    shutil.copy(f"data/images/{first}.jpg", "second/images/train/0.jpg")
    assert survey(["data", "second"]).problems == []
