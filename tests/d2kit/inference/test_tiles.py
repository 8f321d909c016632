"""Tiles and crowds, with a "model" that finds bright blobs of a certain size, and is exact."""

import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from pycocotools import mask as mask_util

from d2kit.data.tiles import Grid
from d2kit.data.views import Preprocessor, Resizing
from d2kit.inference.lazy_masks import MaskedInstances
from d2kit.inference.tiling import KeptScale, Tiler
from d2kit.ops.masks import paste
from d2kit.ops.neighbours import iou
from d2kit.utils.errors import UserError


def blobs(batch, sizes=(4, 1000)):
    results = []
    for pixels, size in zip(batch["images"].numpy(), batch["image_sizes"].tolist(), strict=True):
        _, labels, stats, _ = cv2.connectedComponentsWithStats(np.uint8(pixels[..., 0] > 127))
        rows = [
            (n, *s[:4]) for n, s in enumerate(stats) if n and sizes[0] <= max(s[2:4]) <= sizes[1]
        ]
        masks = [
            cv2.resize(np.float32(labels[y : y + h, x : x + w] == n), (28, 28))
            for n, x, y, w, h in rows
        ]
        boxes = torch.tensor([[x, y, x + w, y + h] for _, x, y, w, h in rows]).view(-1, 4)
        found = Instances(size, pred_boxes=Boxes(boxes), scores=torch.full([len(rows)], 0.9))
        found.pred_classes = torch.zeros(len(rows), dtype=torch.int64)
        found.mask_probs = torch.tensor(np.array(masks)).view(-1, 28, 28)
        results.append(found)
    return results


def discs(seed, size, radii, count):
    rng, image, placed = np.random.default_rng(seed), np.zeros((*size, 3), np.uint8), []
    for r in sorted(rng.integers(*radii, count).tolist(), reverse=True):
        x, y = rng.integers([r, r], [size[1] - r, size[0] - r]).tolist()
        if all(np.hypot(x - a, y - b) > 1.5 * (r + c) + 8 for a, b, c in placed):
            placed.append((x, y, r))
            cv2.circle(image, (x, y), r, (255, 255, 255), -1)
    return image, np.array([[x - r, y - r, x + r + 1, y + r + 1] for x, y, r in placed])


def assert_found_once_and_whole(found, image, truth):
    overlaps = iou(found.pred_boxes.tensor.numpy()[:, None], truth)
    assert len(found) == len(truth) and overlaps.max(0).min() > 0.85
    covered = MaskedInstances.of(found).pred_masks.any(0).numpy()
    assert (covered != (image[..., 0] > 0)).sum() < 0.08 * covered.sum()


@pytest.mark.parametrize("seed", range(10))
def test_tiles_cover_an_image_and_their_cores_divide_it(seed):
    rng = np.random.default_rng(seed)
    size, overlap = rng.integers(1, 900, 2), int(rng.integers(0, 64))
    grid, covered = Grid(size, 128, overlap), np.zeros(size, int)
    for (x0, y0, x1, y1), core in zip(grid.windows, grid.cores, strict=True):
        assert max(x1 - x0, y1 - y0) <= 128 and x1 <= size[1] and y1 <= size[0]
        margins = (core - [x0, y0, x1, y1]) * [1, 1, -1, -1]
        assert ((margins >= overlap / 2) | (core == [0, 0, size[1], size[0]])).all()
        covered[int(core[1]) : int(core[3]), int(core[0]) : int(core[2])] += 1
    assert (covered == 1).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("radii", [(4, 12), (8, 50), (8, 200)], ids=["small", "cut", "over a tile"])
def test_objects_across_seams_come_out_once_and_whole(seed, radii):
    image, truth = discs(seed, (610, 930), radii, 150)
    found = Tiler(Preprocessor(Resizing((0, 0), 1.0), 128, 24), blobs, 2**18)(image, 0)
    assert_found_once_and_whole(found, image, truth)


def test_an_object_that_no_tile_can_recognise_comes_from_the_coarse_pass():
    image, truth = discs(0, (900, 900), (200, 201), 1)
    tiler = Tiler(Preprocessor(Resizing((0, 0), 1.0), 128, 24), lambda b: blobs(b, (4, 100)), 2**18)
    found = tiler(image, 0)
    assert iou(found.pred_boxes.tensor.numpy(), truth).max() > 0.9


@pytest.mark.parametrize(
    ("enlarged", "said"), [(1, "as many pixels"), (2, "more pixels"), (8, "higher resolution")]
)
def test_the_scale_of_a_far_larger_image_is_the_one_at_which_objects_are_found(
    enlarged, said, caplog
):
    image, truth = discs(0, (1024, 1024), (11 * enlarged, 14 * enlarged), 600)
    preprocess = Preprocessor(Resizing((128, 128)), 128, 32, trained_sides=[128, 128])
    (item,) = preprocess([image])
    found = Tiler(preprocess, lambda batch: blobs(batch, (16, 36)), 2**18)(item, 0)
    assert iou(found.pred_boxes.tensor.numpy()[:, None], truth).max(0).min() > 0.8
    assert said in caplog.text and "TEST.SCALE" in caplog.text
    assert preprocess._replace(far_larger="pixels").factors((1024, 1024)) == [1]
    assert preprocess._replace(far_larger="scene").factors((1024, 1024)) == [1 / 8]


def test_masks_take_the_size_of_the_image_only_when_asked_for():
    image, _ = discs(0, (90, 120), (4, 12), 30)
    (found,) = blobs(Preprocessor(Resizing((0, 0), 1.0), 128).of_tiles([image]))
    expected = paste(found.mask_probs, found.pred_boxes.tensor, 90, 120)
    lazy = MaskedInstances.of(found)
    assert lazy.has("pred_masks") and lazy.get_fields().keys() == {
        "pred_boxes",
        "scores",
        "pred_classes",
        "pred_masks",
    }
    for instances in (MaskedInstances.of(found).to("cpu"), lazy):
        assert np.array_equal(mask_util.decode(instances.rles()).transpose(2, 0, 1), expected)
        assert torch.equal(instances[2:5].pred_masks, expected[2:5])
        assert torch.equal(Instances.cat([instances] * 2).pred_masks, expected.repeat(2, 1, 1))

    huge = MaskedInstances.of(Instances((30000, 30000), **found.get_fields()))
    assert mask_util.area(huge.rles()[0]) == expected[0].sum()
    huge = huge[torch.zeros(20, dtype=torch.int64)]
    with pytest.raises(UserError, match="rles"):
        huge.pred_masks  # noqa: B018


def test_a_video_searches_for_its_scale_only_now_and_then(monkeypatch):
    image, truth = discs(0, (500, 700), (6, 12), 60)
    preprocess = Preprocessor(Resizing((128, 128)), 128, 24, trained_sides=(128, 128))
    tiler, kept, searched = Tiler(preprocess, lambda b: blobs(b, (10, 30)), 2**18), KeptScale(), []
    choose = tiler._choose
    monkeypatch.setattr(tiler, "_choose", lambda *passes: searched.append(frame) or choose(*passes))
    for frame in range(37):
        found = tiler(image * (frame >= 3), 0, kept)
        assert len(found) == (len(truth) if frame >= 3 else 0)
    assert searched == [0, 5, 35]
