import numpy as np
import pytest
import torch
from detectron2.structures import PolygonMasks
from helpers import APN, DIAGNET, write_dataset
from PIL import Image
from pycocotools import mask as mask_util

from d2kit.config import load_config
from d2kit.data.augment import Augmenter
from d2kit.data.folders import Folder
from d2kit.data.loader import TrainBatches, prefetch
from d2kit.data.sampler import BatchPlan
from d2kit.ops import segmentations
from d2kit.ops.masks import crop, paste


@pytest.mark.parametrize("seed", range(5))
def test_rle_against_pycocotools(seed):
    rng = np.random.default_rng(seed)
    bitmap = (rng.random((7, 9)) < rng.random()).repeat(40, 0).repeat(3, 1).astype(np.uint8)
    rle = segmentations.Rle(
        (280, 27), mask_util.encode(np.asfortranarray(bitmap))["counts"].decode()
    )
    counts = segmentations.run_lengths(rle)
    assert np.array_equal(np.repeat(np.arange(len(counts)) % 2, counts), bitmap.T.ravel())
    assert np.array_equal(
        segmentations.rasterize(rle, np.array([2, 30, 20, 200]), 170, 18), bitmap[30:200, 2:20]
    )


def test_mask_targets_are_detectron2s_on_real_polygons(real_data):
    split, rng = Folder(real_data("coco")).read(["val"])["val"], np.random.default_rng(0)
    chosen = np.flatnonzero(split.trainable)[:400]
    polygons, boxes = [segmentations.parse(split.masks[j]) for j in chosen], split.boxes[chosen]
    jitter = rng.uniform(-0.15, 0.15, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    proposals = torch.from_numpy(boxes + jitter).float()
    bitmaps = np.stack(
        [segmentations.rasterize(p, box, 112, 112) for p, box in zip(polygons, boxes, strict=True)]
    )
    ours = crop(torch.from_numpy(bitmaps), torch.from_numpy(boxes).float(), proposals, 28)
    assert (ours == PolygonMasks(polygons).crop_and_resize(proposals, 28)).float().mean() > 0.985


@pytest.mark.parametrize(
    ("config", "opts"),
    [
        (DIAGNET, ["INPUT.LETTERBOX", 192, "INPUT.MOSAIC", 0.7]),
        (APN, ["INPUT.MIN_SIZE_TRAIN", [150, 222], "INPUT.RANDOM_FLIP", "vertical"]),
    ],
)
def test_masks_and_boxes_follow_the_pixels(shapes, config, opts):
    cfg = load_config(config, [*opts, "MODEL.MASK_ON", True, "INPUT.HSV", [0] * 3])
    augment, agreement = Augmenter(cfg, Folder(shapes).read()["train"]), []
    for seed in range(30):
        sample = augment(seed % 12, np.random.default_rng(seed), True)
        bright = sample.image.max(2) > 175  # The shapes are, and nothing else is.
        bitmaps, boxes = (
            torch.from_numpy(sample.masks.copy()),
            torch.from_numpy(sample.boxes).float(),
        )
        covered = paste(bitmaps, boxes, *bright.shape).any(0).numpy()
        agreement.append([(covered & bright).sum(), (covered | bright).sum()])
    assert np.divide(*np.sum(agreement, axis=0)) > 0.85


def test_an_epoch_shows_every_image_in_batches_of_one_orientation():
    sizes = np.array([[10, 20]] * 13 + [[20, 10]] * 6)
    plan = BatchPlan(sizes, 4, seed=3, group=True)
    epochs = [[plan[e * 6 + step].tolist() for step in range(6)] for e in range(2)]
    assert plan.steps_per_epoch == 6 and epochs[0] != epochs[1]
    for epoch in epochs:
        assert set(np.ravel(epoch)) == set(range(19))
        assert all(len(set(sizes[batch, 0])) == 1 for batch in epoch)
    assert BatchPlan(sizes, 4, 3, True)[8].tolist() == epochs[1][2]


def test_samples_depend_on_position_alone(shapes):
    split = Folder(shapes).read()["train"]

    def stream(first, workers, parts, cache):
        opts = ["MODEL.DEVICE", "cpu", "INPUT.LETTERBOX", 64, "DATALOADER.NUM_WORKERS", workers]
        cfg = load_config(
            DIAGNET, [*opts, "SOLVER.ACCUMULATION", parts, "DATALOADER.CACHE_GB", cache]
        )
        batches = TrainBatches(cfg, split, BatchPlan(split.sizes, 4, 0, False), 100)
        return torch.cat(
            [b["images"] for b in prefetch(batches, range(first * parts, 8 * parts), cfg)]
        )

    assert torch.equal(stream(0, 0, 1, 0)[20:], stream(5, 2, 2, 1))


def test_an_image_that_breaks_mid_run_is_named_from_a_worker():
    split = Folder(write_dataset("data", "coco")).read()["train"]
    Image.new("RGB", (1, 1)).save(split.files[0])
    cfg = load_config(DIAGNET, ["MODEL.DEVICE", "cpu", "DATALOADER.NUM_WORKERS", 1])
    with pytest.raises(ValueError, match=r"^\S+train/a.jpg: the image has changed"):
        list(
            prefetch(
                TrainBatches(cfg, split, BatchPlan(split.sizes, 1, 0, False), 0), range(3), cfg
            )
        )
