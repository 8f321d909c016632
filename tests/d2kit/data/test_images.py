import struct
import zlib

import numpy as np
import pytest
from helpers import BOX, DIAGNET, FORMATS, box_ap, edit_json, train, val, write_dataset
from PIL import Image

from d2kit.data.images import probe, read_image
from d2kit.data.synthetic import scene
from d2kit.data.views import resize
from d2kit.utils.errors import UserError

every_format = pytest.mark.parametrize("kind", FORMATS)


def save_turned(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(path, exif=exif, quality=100)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_is_applied_to_pixels_and_size_alike(suffix):
    upright = scene(np.random.default_rng(0), 48, 64)[0]
    save_turned(Image.fromarray(upright), f"a.{suffix}")
    assert probe(f"a.{suffix}") == (48, 64)
    assert np.abs(read_image(f"a.{suffix}") - upright.astype(int)).mean() < 5


@every_format
def test_labels_refer_to_the_upright_image(kind):
    root = write_dataset("data", kind)
    (path,) = root.glob("val/**/a.jpg")
    save_turned(Image.open(path), path)
    assert (box_ap(val(root)), val(root).problems) == (100, [])


@pytest.mark.parametrize("kind", ["coco", "voc"])
def test_a_wrong_size_is_named_before_training(kind, capsys):
    root = write_dataset("data", kind)
    save_turned(Image.new("RGB", (48, 64)), root / "val/a.jpg")
    assert train(DIAGNET, root, "run") == 2
    message = capsys.readouterr().err
    assert (
        "a.jpg" in message
        and "64 x 48, but the image is 48 x 64" in message
        and "step" not in message
    )


def test_a_size_that_is_not_recorded_comes_from_the_image():
    root = write_dataset("data", "coco")
    edit_json(
        root / "val/annotations.json", lambda d: d.update(images=[{"id": 1, "file_name": "a.jpg"}])
    )
    assert val(root).sizes.tolist() == [[48, 64]] and val(root).boxes.tolist() == [BOX]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "tif")],
)
def test_colour_modes(mode, suffix):
    Image.new("RGB", (8, 6), (102, 102, 102)).convert(mode).save(f"a.{suffix}")
    assert np.array_equal(read_image(f"a.{suffix}"), np.full((6, 8, 3), 102, np.uint8))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bits_are_scaled(suffix):
    Image.fromarray(np.uint16([[0, 257, 32896, 65535]])).save(f"a.{suffix}")
    assert read_image(f"a.{suffix}")[0, :, 1].tolist() == [0, 1, 128, 255]


@every_format
@pytest.mark.parametrize("fault", ["missing", "truncated", "text"])
def test_an_unusable_image_is_named_and_never_left_out(kind, fault, capsys):
    root = write_dataset("data", kind, {"a.jpg": [("cat", BOX)], "bad.jpg": [("cat", BOX)]})
    (path,) = root.glob("val/**/bad.jpg")
    path.write_bytes(
        path.read_bytes()[:-200] if fault == "truncated" else b"<html>not found</html>"
    )
    if fault == "missing":
        path.unlink()
    assert train(DIAGNET, root, "run") == 2
    assert "bad." in capsys.readouterr().err.splitlines()[-1]


def test_a_voc_file_never_takes_another_splits_image():
    root = write_dataset("data", "voc")
    (root / "val/a.jpg").unlink()
    with pytest.raises(UserError, match="val/a.jpg: the image is missing"):
        val(root).raise_errors()


@pytest.mark.parametrize("side", [9000, 60000])
def test_an_image_past_the_limit_is_refused_from_its_header(side, tmp_path):
    Image.new("L", (1, 1)).save("a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UserError, match="a.png: the image is over the limit of 80,000,000 pixels"):
        read_image("a.png")


@pytest.mark.parametrize("size", [(20, 31), (131, 200)])
def test_resizing_is_pillows(size):
    image = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(image).resize(size[::-1], Image.BILINEAR))
    assert np.abs(resize(image, size) - expected.astype(int)).max() <= 1
