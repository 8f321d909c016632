"""The default model's plan on data of every shape."""

import numpy as np
import pytest

from d2kit.config import load_settings
from d2kit.data.statistics import SplitStatistics, Statistics
from d2kit.engine.planning import Machine, Needs, make_plan
from d2kit.engine.recipe import with_trunk


def statistics(images, share, sides=(640,), spread=0.3):
    rng = np.random.default_rng(0)
    longer = rng.choice(sides, images)
    shares = (share * rng.lognormal(0, spread, images)).clip(max=1)
    sizes = np.stack([longer * 3 // 4, longer], 1)
    return SplitStatistics(sizes, shares * longer, np.arange(images), False, False)


def planned(split, *opts, processes=1):
    settings = with_trunk(load_settings("default.yaml", opts), split, {})
    data = Statistics(["cat"], [1], split, split)
    return make_plan(settings, data, Needs(), Machine("cpu", 2, processes=processes)).cfg


@pytest.mark.parametrize("seed", range(12))
def test_every_schedule_sees_every_image_in_batches_that_divide(seed):
    rng = np.random.default_rng(seed)
    images, processes = int(10 ** rng.uniform(0, 5.3)), int(rng.integers(1, 9))
    split = statistics(images, 10 ** rng.uniform(-2.3, -0.1), (200, 640, 4000))
    cfg = planned(split, processes=processes)
    assert images <= cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
    assert cfg.SOLVER.IMS_PER_BATCH % processes == 0
    assert cfg.INPUT.LETTERBOX % 32 == 0 and cfg.INPUT.LETTERBOX <= 512


def test_tiny_objects_get_a_trained_convolutional_trunk_at_one_scale():
    sizes = np.repeat([[256, 256], [1024, 1024]], 50, axis=0)
    split = SplitStatistics(sizes, np.full(100, 20.0), np.arange(100), False, False)
    cfg = planned(split)
    assert (cfg.MODEL.TIMM.NAME, cfg.INPUT.WARP_FEATURES) == ("resnet18", False)
    assert (cfg.INPUT.PIXEL_SCALE, cfg.INPUT.LETTERBOX, cfg.TEST.TILE) == (2, 256, 1024)


def test_given_values_are_kept():
    opts = ["INPUT.LETTERBOX", 640, "SOLVER.IMS_PER_BATCH", 5, "SOLVER.TUNE.BLOCKS", 2]
    cfg = planned(statistics(2500, 0.3), *opts)
    assert (cfg.INPUT.LETTERBOX, cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.TUNE.BLOCKS) == (640, 5, 2)
    assert cfg.INPUT.WARP_FEATURES and 0 < cfg.SOLVER.TUNE.FROM < 1
