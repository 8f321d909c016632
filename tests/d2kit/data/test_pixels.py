"""Bit depths, bands, pages and windows. The oracle is the 8-bit picture that a file was made of."""

import io
import pickle
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from d2kit.data import images
from d2kit.data.images import count_pages, extent_of, open_image, probe, read_image, unread_pages
from d2kit.data.levels import Extent, Levels, shared_range
from d2kit.data.resampling import resample
from d2kit.data.synthetic import scene
from d2kit.utils.errors import UserError

PICTURE = scene(np.random.default_rng(0), 48, 64)[0]


def deep(bits):
    return np.uint16((PICTURE * ((2**bits - 1) / 255)).round())


def save(name, values):
    if name.endswith(".tif"):
        tifffile.imwrite(name, values, photometric="rgb" if values.ndim == 3 else None)
    elif name.endswith(".jp2"):
        Path(name).write_bytes(imagecodecs.jpeg2k_encode(values, reversible=True))
    else:
        assert cv2.imwrite(name, values[..., ::-1] if values.ndim == 3 else values)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "pnm"])
def test_any_bit_depth_gives_the_8_bit_picture(bits, suffix):
    save(f"colour.{suffix}", deep(bits))
    save(f"grey.{suffix}", deep(bits).max(2))
    assert probe(f"colour.{suffix}", decode=True) == (48, 64)
    assert np.array_equal(read_image(f"colour.{suffix}"), PICTURE)
    assert np.array_equal(read_image(f"grey.{suffix}")[..., 1], PICTURE.max(2))


@pytest.mark.parametrize("values", [PICTURE / np.float32(255), PICTURE * 1.0, np.int16(deep(12))])
def test_floats_and_signed_values_give_the_8_bit_picture(values):
    save("a.tif", values)
    assert np.array_equal(read_image("a.tif"), PICTURE)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "fill"),
    [(51300, 51500, "u2", 0), (-900, 300, "i2", -32768), (290.5, 291, "f4", np.nan)],
)
def test_a_narrow_range_is_stretched_whatever_marks_missing_data(low, high, dtype, fill):
    values = np.full((48, 64), low, dtype)
    values[10:30, 10:30], values[:, -4:] = high, fill
    save("a.tif", values)
    assert read_image("a.tif")[[0, 20, 20], [0, 20, 63], 0].tolist() == [0, 255, 0]


def test_a_shared_range_needs_images_that_fill_it():
    assert shared_range([Extent(200, 4000), Extent(10, 900)]) == (0, 4095)
    assert shared_range([Extent(51300, 51500), Extent(51350, 51600)]) == (51300, 51600)
    assert shared_range([Extent(30000, 30200), Extent(51300, 51500)]) is None
    save("a.png", PICTURE)
    assert extent_of("a.png", Levels()) is None


def test_a_runs_range_is_kept_and_an_image_outside_it_is_named(caplog):
    save("dark.png", deep(12) // 4)
    save("other.png", deep(16))
    planned = Levels((0, 4095), fallback=True)
    assert np.abs(read_image("dark.png", planned) - PICTURE / 4).max() <= 1 and not caplog.text
    assert np.array_equal(read_image("other.png", planned), PICTURE) and "other.png" in caplog.text
    assert np.median(read_image("other.png", Levels((0, 4095)))) == 255
    read_image("dark.png", Levels((0, 65535)))
    assert "nearly blank" in caplog.text


LAYOUTS = {
    "samples": lambda v: (v, {"planarconfig": "contig", "photometric": "minisblack"}),
    "planes": lambda v: (
        v.transpose(2, 0, 1),
        {"planarconfig": "separate", "photometric": "minisblack"},
    ),
    "imagej": lambda v: (v.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "ome": lambda v: (v.transpose(2, 0, 1), {"ome": True, "metadata": {"axes": "CYX"}}),
    "pages": lambda v: (v.transpose(2, 0, 1), {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "storage",
    [{}, {"byteorder": ">"}, {"compression": "lzw", "rowsperstrip": 7}, {"tile": (32, 48)}],
)
def test_bands_are_chosen_however_a_tiff_holds_them(layout, storage):
    values, options = LAYOUTS[layout](np.dstack([deep(12) // 2, deep(12)]))
    tifffile.imwrite("a.tif", values, **options, **storage)
    assert np.array_equal(read_image("a.tif", Levels(bands=(5, 4, 3))), PICTURE[..., ::-1])
    with pytest.raises(UserError, match="a.tif: has 6 bands"):
        read_image("a.tif", Levels(bands=(6,)))


def test_bands_that_are_not_read_are_named(caplog):
    tifffile.imwrite("a.tif", np.dstack([PICTURE, PICTURE[..., :2]]))
    assert np.array_equal(read_image("a.tif"), PICTURE) and "of its 5 bands" in caplog.text


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_pages(mode):
    first, *rest = pages = [Image.fromarray(PICTURE // n).convert(mode) for n in (1, 2, 3)]
    first.save("a.tif", save_all=True, append_images=rest)
    assert count_pages("a.tif", Levels()) == 3 and "3 pages" in unread_pages("a.tif")
    for number, page in enumerate(pages):
        assert np.array_equal(read_image("a.tif", page=number), page.convert("RGB"))


@pytest.mark.parametrize("storage", [{}, {"tile": (16, 32), "compression": "zlib"}])
def test_windows_of_a_large_tiff_are_those_of_the_whole(storage, monkeypatch):
    tifffile.imwrite("a.tif", deep(12), photometric="rgb", **storage)
    monkeypatch.setattr(images, "_WINDOWS_FROM", 1000)
    image, rng = pickle.loads(pickle.dumps(open_image("a.tif"))), np.random.default_rng(0)
    assert not isinstance(image, np.ndarray) and image.shape == PICTURE.shape
    for y, x, height, width in rng.integers([0, 0, 1, 1], [48, 64, 48, 64], (30, 4)):
        window = np.s_[y : y + height, x : x + width]
        assert np.array_equal(image[window], PICTURE[window])


def test_a_window_is_resampled_as_the_whole_image_is(monkeypatch):
    monkeypatch.setattr("d2kit.data.resampling._SOURCE_PIXELS", 500)
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
    for height, width in rng.integers(8, 150, (20, 2)).tolist():
        whole = np.asarray(Image.fromarray(image).resize((width, height), Image.BILINEAR), int)
        x, y = rng.integers([width - 1, height - 1])
        part = resample(image, (height, width), (x, y, width, height - 1))
        assert np.abs(part - whole[y:-1, x:]).max() <= 1


def test_a_tiff_past_a_gigapixel_or_cut_short_is_refused_from_its_header():
    tifffile.imwrite("a.tif", shape=(40000, 40000), dtype="u1", bigtiff=True)
    assert "over the limit of 1,073,741,824 pixels" in probe("a.tif")
    tifffile.imwrite("b.tif", PICTURE, compression="zlib")
    Path("b.tif").write_bytes(Path("b.tif").read_bytes()[:-100])
    assert "truncated" in probe("b.tif")


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.jp2", "a.ppm", "a.tif"])
def test_other_formats(name):
    image = Image.fromarray(PICTURE)
    if name == "a.heic":
        pillow_heif.from_pillow(image).save(name, quality=95, chroma=444)
    elif name == "a.avif":
        Path(name).write_bytes(imagecodecs.avif_encode(PICTURE))
    else:
        image.save(name, compression="jpeg", quality=98)
    assert probe(name) == (48, 64)
    assert np.abs(read_image(name) - PICTURE.astype(int)).mean() < 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("bits", [8, 16])
def test_a_rotation_tag_after_a_pngs_pixels(orientation, bits):
    exif = Image.Exif()
    exif[0x0112] = orientation
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    plain, own = (imagecodecs.png_encode(v) for v in (PICTURE, PICTURE if bits == 8 else deep(16)))
    Path("a.png").write_bytes(own[:-12] + chunk + own[-12:])
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(plain[:-12] + chunk + plain[-12:])))
    assert probe("a.png") == expected.size[::-1]
    assert np.array_equal(read_image("a.png"), expected)
