import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from helpers import DIAGNET

from d2kit.config import load_config
from d2kit.data.folders import Folder
from d2kit.data.images import read_image
from d2kit.data.loader import TrainBatches
from d2kit.data.sampler import BatchPlan
from d2kit.data.views import Preprocessor, View, fitted_size
from d2kit.modeling.building import build_model
from d2kit.ops.batch import holds_image


def test_sizes_are_detectron2s_as_arrays_and_as_tensors():
    rng = np.random.default_rng(0)
    for size in rng.integers(20, 900, (50, 2)):
        stock = ResizeShortestEdge([300], 420, "choice").get_transform(np.empty((*size, 0)))
        assert fitted_size(size, 300, 420).tolist() == [stock.new_h, stock.new_w]
        assert fitted_size(torch.from_numpy(size), 300, 420).tolist() == [stock.new_h, stock.new_w]


def test_boxes_follow_the_pixels_there_and_back():
    image, box = np.zeros((40, 60, 3), np.uint8), np.array([[12.0, 8, 36, 20]])
    image[8:20, 12:36] = 255
    view = View(np.array([40, 60]), np.array([80, 120]), np.array([-10, 5] * 2))
    canvas = np.zeros((64, 96, 3), np.uint8)
    view.draw(image, canvas)
    ys, xs = (canvas[..., 0] > 127).nonzero()
    assert view.to_canvas(box).tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
    assert view.to_image(view.to_canvas(box)).tolist() == box.tolist()


def batches(shapes, *opts):
    cfg = load_config(DIAGNET, ["INPUT.LETTERBOX", 96, "MODEL.DEVICE", "cpu", *opts])
    split = Folder(shapes).read()["train"]
    return cfg, split, TrainBatches(cfg, split, BatchPlan(split.sizes, 6, 0, False), 100)


def test_without_augmentation_training_sees_what_testing_does(shapes):
    plain = ["INPUT.MOSAIC", 0, "INPUT.SCALE", 0, "INPUT.SHIFT", 0, "INPUT.HSV", [0, 0, 0]]
    cfg, split, training = batches(shapes, *plain)
    model, flips = build_model(cfg), set()
    for index, seen in zip(training.plan[0], model.normalized(training[0]), strict=True):
        (batch,) = Preprocessor.from_config(cfg)([read_image(split.files[index])])
        tested = model.normalized(batch)[0]
        flips.add(flipped := not torch.equal(seen, tested))
        assert not flipped or torch.equal(seen, tested.flip(2))
    assert flips == {True, False}


@pytest.mark.parametrize("mosaic", [0, 1])
def test_training_pads_with_exact_zeros(shapes, mosaic):
    cfg, _, training = batches(shapes, "INPUT.MOSAIC", mosaic, "INPUT.RANDOM_FLIP", "vertical")
    batch = training[0]
    is_zero = (build_model(cfg).normalized(batch) == 0).all(1)
    assert is_zero.any() and torch.equal(is_zero, ~holds_image(batch))
    for image, padding in zip(batch["images"], is_zero, strict=True):
        assert len(image[padding].unique(dim=0)) <= 1  # No pixel of an image is lost.
