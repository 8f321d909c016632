"""The cache, with a "network" whose maps are the mean colours of cells, and so easy to check."""

import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from helpers import DIAGNET, write_dataset
from PIL import Image
from torch.nn import functional as F

from d2kit.config import load_config, with_values
from d2kit.data.feature_cache import FeatureCache
from d2kit.data.folders import Folder
from d2kit.data.image_store import ImageStore
from d2kit.data.levels import Levels
from d2kit.data.loader import TrainBatches
from d2kit.data.sampler import BatchPlan
from d2kit.data.views import Resizing
from d2kit.data.warping import warped_maps
from d2kit.ops.batch import holds_image
from d2kit.utils.files import cache_dir
from d2kit.utils.sizes import padded_size

SHAPES = {"fine": ShapeSpec(channels=3, stride=8), "coarse": ShapeSpec(channels=3, stride=16)}
BYTES = 2 * 3 * (12 * 16 + 6 * 8)  # of one image of ``shapes``


def colours(images, stride):
    return F.avg_pool2d(images.permute(0, 3, 1, 2).float(), stride).permute(0, 2, 3, 1)


class Network:
    calls = 0

    def __call__(self, batch):
        self.calls += 1
        return {name: colours(batch["images"], s.stride)[0] for name, s in SHAPES.items()}


class Cache(FeatureCache):
    def __getitem__(self, index):
        height, width = padded_size(self.resizing(self.split.sizes[index]))
        return self.maps(index, np.array([0, 0, width, height]))


def cache_of(data, digest="a", budget=2**30, side=128, span=1):
    split = Folder(data).read(["train"])["train"]
    images, resizing = ImageStore(split, Levels(), 0), Resizing((span * side, span * side))
    return Cache(images, resizing, side, SHAPES, Network(), digest, budget)


def stored_bytes():
    return sum(file.stat().st_size for file in cache_dir().glob("features/*/*"))


def test_it_continues_where_it_stopped_and_mends_a_cut_file(shapes):
    first = cache_of(shapes)
    first.prepare(range(5))
    second = cache_of(shapes)
    second.prepare(range(12))
    assert (first.compute.calls, second.compute.calls) == (5, 7)
    expected = [second[i] for i in range(12)]
    next(second.folder.iterdir()).write_bytes(b"cut")
    torch.testing.assert_close([second[i] for i in range(12)], expected, rtol=0, atol=0)
    assert second.compute.calls == 8 and stored_bytes() == 12 * BYTES


def test_another_image_view_or_network_is_never_served_stale():
    data = write_dataset("data", "coco")
    before = cache_of(data)[0]
    for other in (cache_of(data, digest="b"), cache_of(data, side=96)):
        other[0]
        assert other.compute.calls == 1
    Image.new("RGB", (64, 48), "white").save("data/train/a.jpg")
    assert cache_of(data)[0]["fine"].min() == 255 > before["fine"].min()


def test_it_keeps_to_its_bound_and_gives_the_same_maps_beyond_it(shapes):
    whole = cache_of(shapes, digest="older")
    whole.prepare(range(12))
    small = cache_of(shapes, budget=5.5 * BYTES)
    small.prepare(range(12))
    found = [small[i] for i in range(12)]
    assert stored_bytes() == 5 * BYTES and small.compute.calls == 12
    torch.testing.assert_close(found, [whole[i] for i in range(12)], rtol=0, atol=0)


def test_the_blocks_of_a_large_image_make_up_its_maps(shapes):
    whole, blocks = cache_of(shapes, side=384), cache_of(shapes, side=128, span=3)
    torch.testing.assert_close(blocks[0], whole[0], rtol=0, atol=1)
    assert (whole.compute.calls, blocks.compute.calls) == (1, 6 * 5)


@pytest.mark.parametrize(
    "opts",
    [
        ["INPUT.MOSAIC", 0.5],
        ["INPUT.WINDOW", [0.7, 0.9], "INPUT.STRETCH", 0.2, "INPUT.RANDOM_FLIP", "both"],
        ["INPUT.LETTERBOX", 0, "INPUT.MIN_SIZE_TRAIN", [128, 192]],
        ["INPUT.LETTERBOX", 128, "INPUT.SPAN", 2, "INPUT.MOSAIC", 0.5],
    ],
)
def test_warped_maps_follow_the_pixels(opts):
    data = write_dataset("data", "coco", {f"{i}.png": [] for i in range(4)}, size=(192, 256))
    ys, xs = np.mgrid[:192, :256]
    for i in range(4):  # Smooth images that say which they are, and where in them a pixel is.
        pixels = np.stack([xs, ys, np.full_like(xs, 60 * i)], 2).astype(np.uint8)
        Image.fromarray(pixels).save(f"data/train/{i}.png")
    cfg = load_config(DIAGNET, ["MODEL.DEVICE", "cpu", "INPUT.LETTERBOX", 256, *opts])
    cfg = with_values(cfg, {"INPUT.HSV": [0, 0, 0]})
    cache = cache_of(data, side=256 // int(cfg.INPUT.SPAN), span=cfg.INPUT.SPAN)
    batches = TrainBatches(cfg, cache.split, BatchPlan(cache.split.sizes, 8, 0, False), 100)
    for step in range(3):
        batch = batches[step]
        maps = warped_maps(batch, cache, torch.device("cpu"), torch.float32)
        for name, shape in SHAPES.items():
            inside = colours(holds_image(batch)[..., None], shape.stride)[..., 0]
            errors = (maps[name] - colours(batch["images"], shape.stride)).abs().amax(3)
            # Cells on a mosaic's seams mix two images; a shift of one cell would be 8 or more.
            assert errors[inside == 1].quantile(0.75) < 2
            assert (maps[name][inside == 0] == 0).float().mean() > 0.5 or inside.min() > 0
