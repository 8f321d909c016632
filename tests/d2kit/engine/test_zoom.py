from pathlib import Path

import pytest
from helpers import ALL_DETECTIONS, APN, DIAGNET, load, pairs, tiny, write_dataset

from d2kit import Predictor
from d2kit.cli import main
from d2kit.data.folders import Folder
from d2kit.data.statistics import SplitStatistics
from d2kit.engine.zoom import choose_test_zoom


def squares(root, sides, size):
    objects = [("cat", [i, 0, i + side, side]) for i, side in enumerate(sides)]
    return write_dataset(root, "coco", {"a.jpg": objects}, size=size)


@pytest.mark.parametrize(
    ("sides", "zoom"),
    [
        ([100] * 4, 1),
        ([24] * 4, 1.5),  # 12 px in the letterbox
        ([18] * 4, 2),
        ([4] * 4, 1),  # beyond help
        ([18] + [100] * 29, 1),  # too few to be worth it
        ([18] * 2 + [400] * 3, 1),  # more would be lost than gained
        ([], 1),
    ],
)
def test_the_zoom_brings_most_objects_into_range(sides, zoom):
    split = Folder(squares("data", sides, (480, 640))).read(["val"])["val"]
    assert choose_test_zoom(SplitStatistics.of(split).object_sizes, 320) == zoom


@pytest.mark.parametrize("config", [APN, DIAGNET])
def test_a_run_keeps_its_zoom_wherever_it_is_used(config):
    small, large = squares("small", [9, 10], (48, 64)), squares("large", [30], (48, 64))
    opts = pairs({k: v for k, v in tiny(config, ALL_DETECTIONS).items() if k != "INPUT.TEST_ZOOM"})

    def detections(data, *flags):
        command = ["train", "--config-file", config, "--data", str(data), *flags]
        assert main([*command, *opts, "OUTPUT_DIR", "run"]) == 0
        files = Path("run").rglob("coco_instances_results.json")
        return load(max(files, key=lambda file: file.stat().st_mtime_ns))

    zoomed = detections(small)
    assert zoomed and Predictor("run").detector.preprocess.square == 128
    # The two datasets have the same picture, and only the first calls for a zoom.
    assert detections(large, "--eval-only") == zoomed
    assert detections(large, "--resume") == zoomed
    opts += ["INPUT.TEST_ZOOM", "1"]
    assert detections(small, "--eval-only") != zoomed
