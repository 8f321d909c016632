"""Labels as images, in the layouts and pixel types in which they are published."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as mask_util
from scipy import ndimage

from d2kit.data.folders import Folder
from d2kit.data.formats import label_runs

BOXES = [[4, 4, 20, 16], [20, 4, 30, 16], [40, 24, 60, 44]]  # The first two touch.
COLOURS = np.array([[0, 0, 0], [200, 0, 0], [0, 200, 0], [0, 0, 200]], np.uint8)


def numbered(boxes=BOXES):
    label = np.zeros((48, 64), np.uint8)
    for number, (x0, y0, x1, y1) in enumerate(boxes, 1):
        label[y0:y1, x0:x1] = number
    return label


def save(path, pixels=None):
    path = Path("data", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        rng = np.random.default_rng(list(str(path).encode()))
        pixels = rng.integers(0, 255, (48, 64, 3), np.uint8)
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels)
    else:
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)


def palette():
    image = Image.fromarray(numbered())
    image.putpalette(COLOURS.ravel().tolist())
    return image


def boxes_of_all():
    splits = Folder("data").read().values()
    return [sorted(s.boxes[s.objects(i)].tolist()) for s in splits for i in range(len(s))]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/a{}.png", "masks/a{}.png"),
        ("PNGImages/a{}.jpg", "PedMasks/A{}_mask.png"),
        ("img/a{}.tif", "gt/a{}_seg.tif"),
        ("raw/a{}.png", "nuclei/a{}.png"),
        ("x/a{}.png", "y/a{}_cells.png"),
        ("00{}_img.png", "00{}_masks.png"),
        ("a{}.tif", "a{}_cp_masks.png"),
        ("plant{}_rgb.png", "plant{}_label.png"),
        ("images/image_{}.png", "labels/label_{}.png"),
        ("images/mask_{}.png", "masks/mask_{}.png"),
        ("01/t00{}.tif", "01_GT/SEG/man_seg00{}.tif"),
        ("case{}/image.png", "case{}/mask.png"),
        ("images/cam{}/0.png", "masks/cam{}/0.png"),
    ],
)
def test_labels_find_their_images(image, label):
    for i in range(3):
        save(image.format(i))
        save(label.format(i), numbered(BOXES[: i + 1]))
    splits = Folder("data").read().values()
    counts = {f: n for s in splits for f, n in zip(s.files, s.counts.tolist(), strict=True)}
    assert counts == {str(Path("data", image.format(i)).absolute()): i + 1 for i in range(3)}


@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [
        ("png", numbered().astype(np.uint16) * 1000),
        ("png", numbered() * 85),
        ("png", palette()),
        ("png", COLOURS[numbered()]),
        ("png", np.where(numbered()[..., None], COLOURS[numbered()], 255)),
        ("png", np.dstack([COLOURS[numbered()] + 9, (numbered() > 0) * np.uint8(255)])),
        ("tif", numbered().astype(np.uint32) * 100_000),
        ("tif", np.where(numbered(), numbered().astype(np.int32), -1)),
        ("tif", numbered().astype(np.float32)),
        ("tif", numbered().astype(">u2")),
    ],
)
def test_pixel_types(suffix, pixels):
    for i in range(2):
        save(f"images/{i}.png")
        save(f"masks/{i}.{suffix}", pixels)
    assert boxes_of_all() == [BOXES] * 2


@pytest.mark.parametrize(("suffix", "value"), [("png", 255), ("png", 1), ("jpg", 255)])
def test_a_binary_mask_is_read_by_its_pieces(suffix, value):
    for split in ("train", "val"):
        save(f"{split}/images/0.png")
        save(f"{split}/masks/0.{suffix}", (numbered() > 0) * np.uint8(value))
    assert boxes_of_all() == [[[4, 4, 30, 16], BOXES[2]]] * 2
    assert "each connected piece" in Folder("data").layout.problems[0].message


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("{0}/images/{0}.png", "{0}/masks/m{1}.png"),
        ("images/{0}.png", "masks/{0}/{1}.png"),
        ("images/{0}.png", "masks/{0}_{1}.png"),
    ],
)
def test_a_mask_for_each_object(image, label):
    for name in ("a", "b"):
        save(image.format(name))
        save(label.format(name, 0), (numbered() == 2) * np.uint8(255))
        save(label.format(name, 1), np.isin(numbered(), [1, 3]))  # one object in two pieces
    assert boxes_of_all() == [[[4, 4, 60, 44], BOXES[1]]] * 2


def test_folders_of_masks_name_classes():
    for name in ("a", "b"):
        save(f"images/{name}.png")
        save(f"masks/cat/{name}.png", numbered())
        save(f"masks/dog/{name}.png", numbered(BOXES[:1]))
    split = Folder("data").read()["train"]
    assert (split.classes, split.labels.tolist()) == (["cat", "dog"], [0, 0, 0, 1])


@pytest.mark.parametrize("seed", range(5))
def test_pieces_and_their_masks_are_scipys_and_pycocotools(seed):
    on = np.random.default_rng(seed).random((23, 31)) < 0.2 + seed / 10
    wanted, count = ndimage.label(on, np.ones((3, 3)))
    ((_, runs),) = label_runs.runs_by_value(on.astype(np.uint8))
    parts = label_runs.pieces(runs, 23)
    assert len(parts) == count
    for part in parts:
        (x0, y0, x1, y1), area, blob = label_runs.measure(part, 23, 31)
        mask = mask_util.decode(json.loads(blob)) > 0
        assert np.array_equal(mask, wanted == wanted[mask][0]) and area == mask.sum()
        assert mask_util.toBbox(json.loads(blob)).tolist() == [x0, y0, x1 - x0, y1 - y0]
