"""Detectron2's options on the fast path, each against Detectron2's own."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml
from detectron2.data import transforms
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.modeling import GeneralizedRCNNWithTTA
from helpers import ALL_DETECTIONS, APN, DEFAULT, DIAGNET, load, pairs, prepared, tiny, train, val
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from d2kit.config import load_config, with_values
from d2kit.data.augment import Augmenter
from d2kit.data.layouts import draw_layout
from d2kit.data.sampler import BatchPlan, repeat_factors
from d2kit.engine.hooks import weights_of
from d2kit.engine.job import prepare
from d2kit.engine.request import make_request
from d2kit.engine.state import TrainingState
from d2kit.engine.trainer import Trainer
from d2kit.inference.detector import Detector
from d2kit.inference.lazy_masks import MaskedInstances
from d2kit.modeling.building import build_model

OWN_SIZES = {"INPUT.LETTERBOX": 0, "INPUT.MIN_SIZE_TRAIN": [96], "INPUT.MIN_SIZE_TEST": 96}


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("relative", [0.5, 0.8]),
        ("relative_range", [0.3, 0.6]),
        ("absolute", [40, 500]),
        ("absolute_range", [30, 110]),
    ],
)
def test_crops_have_the_sizes_of_detectron2s(kind, size, shapes):
    crop = {"INPUT.CROP.ENABLED": True, "INPUT.CROP.TYPE": kind, "INPUT.CROP.SIZE": size}
    settings, split, parts = load_config(APN, pairs(OWN_SIZES | crop)).INPUT, val(shapes), []
    for seed in range(2000):
        canvas, [(_, view)] = draw_layout(settings, split, 0, np.random.default_rng(seed), False)
        assert min(canvas) == 96 and view.window(canvas).tolist() == [0, 0, *canvas[::-1]]
        x0, y0, x1, y1 = view.to_image(view.window(canvas))
        parts.append((y1 - y0, x1 - x0))
    np.random.seed(0)
    stock = [transforms.RandomCrop(kind, size).get_crop_size((96, 128)) for _ in range(2000)]
    for measure in (np.min, np.mean, np.max):
        assert measure(parts, 0) == pytest.approx(measure(stock, 0), abs=3)


@pytest.mark.parametrize("view", [OWN_SIZES, {"INPUT.LETTERBOX": 128}])
def test_cropped_labels_lie_on_their_pixels(view, shapes):
    """The images are replaced by the masks of their objects."""
    crop = {"INPUT.CROP.ENABLED": True, "INPUT.CROP.SIZE": [0.4, 0.4], "INPUT.HSV": [0, 0, 0]}
    split = val(shapes)
    augment, cut = Augmenter(load_config(APN, pairs(view | crop)), split), 0
    augment.images = [np.zeros((96, 128, 3), np.uint8) for _ in split.files]
    for blob, owner in zip(split.masks, split.owners, strict=True):
        corners = np.array(yaml.safe_load(blob)).reshape(-1, 2) - 0.5
        cv2.fillPoly(augment.images[owner], [np.int32(16 * corners)], (255, 255, 255), shift=4)
    for seed in range(30):
        sample = augment(seed % len(split), np.random.default_rng(seed), mosaic=True)
        for (x0, y0, x1, y1), mask in zip(
            sample.boxes.round().astype(int), sample.masks, strict=True
        ):
            if min(x1 - x0, y1 - y0) > 8:
                pixels = cv2.resize(sample.image[y0:y1, x0:x1, 0], mask.shape)
                assert (pixels[mask > 0] > 127).mean() > 0.85
                assert min(cv2.boundingRect(np.ascontiguousarray(mask))[2:]) > 0.85 * len(mask)
                cut += x0 == 0 or y0 == 0
    assert cut > 3


def test_rare_classes_repeat_as_in_detectron2_at_any_step():
    rng = np.random.default_rng(0)
    owners, labels = np.sort(rng.integers(40, size=90)), rng.geometric(0.4, size=90)
    records = [
        {"annotations": [{"category_id": c} for c in labels[owners == i]]} for i in range(40)
    ]
    stock = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(records, 0.3).numpy()
    sampler = {"DATALOADER.SAMPLER_TRAIN": "RepeatFactorTrainingSampler"}
    cfg = load_config(APN, pairs(OWN_SIZES | sampler | {"DATALOADER.REPEAT_THRESHOLD": 0.3}))
    assert repeat_factors(cfg.DATALOADER, 40, owners, labels) == pytest.approx(stock)

    sizes = np.array([[48, 64], [64, 48]] * 20)
    plan, later = (BatchPlan.from_config(cfg, sizes, owners, labels) for _ in range(2))
    steps = [plan[step] for step in range(300 * plan.steps_per_epoch)]
    counts = np.bincount(np.ravel(steps))
    assert stock.max() > 2 and counts / counts.sum() == pytest.approx(stock / stock.sum(), rel=0.1)
    assert all((later[step] == steps[step]).all() for step in (977, 3, 250))
    assert all(len(set(batch % 2)) == 1 for batch in steps)  # Wide and tall images stay apart.


def test_augmented_detections_are_detectron2s(shapes):
    aug = {"TEST.AUG.ENABLED": True, "TEST.AUG.MIN_SIZES": [96, 192], "TEST.AUG.MAX_SIZE": 300}
    job = prepare(make_request(APN, shapes, pairs(tiny(APN, ALL_DETECTIONS) | OWN_SIZES | aug)))
    checkpoint = TrainingState(job).checkpoint()
    checkpoint["model"]["roi_heads.mask_head.predictor.weight"] *= 1000
    detector = Detector(job.cfg, weights_of(job, checkpoint))
    # Pillow and PyTorch resize these values to the same bytes.
    image = cv2.imread(str(shapes / "val/val0001.jpg")) // 16 * 16
    ours = MaskedInstances.of(detector(detector.preprocess([image]))[0])

    network = build_model(with_values(job.cfg, {"SPEED.FAST": False})).network.eval()
    network.load_state_dict(checkpoint["model"])
    record = {"image": torch.from_numpy(image).permute(2, 0, 1), "height": 96, "width": 128}
    with torch.no_grad():
        stock = GeneralizedRCNNWithTTA(job.cfg, network, batch_size=1)([record])[0]["instances"]
    torch.testing.assert_close(ours.scores, stock.scores)
    torch.testing.assert_close(ours.pred_boxes.tensor, stock.pred_boxes.tensor, rtol=0, atol=0.01)
    assert (ours.pred_masks != stock.pred_masks).sum() < 0.01 * stock.pred_masks.sum()


def test_a_run_scores_with_augmentation_draws_samples_and_checks_its_results(shapes, capsys):
    expected = [["bbox", "AP", 50, 50], ["segm_TTA", "AP", 99, 0.5], ["keypoints", "AP", 1, 1]]
    opts = {"TEST__AUG__ENABLED": True, "TEST__EXPECTED_RESULTS": expected, "VIS_PERIOD": 2}
    assert train(DEFAULT, shapes, "run", **opts) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert "segm_TTA AP is 0." in error and "keypoints AP was not" in error and "bbox" not in error
    assert list(load("run/results.json")) == ["bbox", "segm", "bbox_TTA", "segm_TTA"]
    plain, augmented = map(load, Path("run/inference").rglob("coco_instances_results.json"))
    assert plain and augmented and plain != augmented
    assert [image.step for image in EventAccumulator("run").Reload().Images("Training sample")] == [
        0
    ]


@pytest.mark.parametrize("decay", [0, 0.9])
def test_precise_norms_are_those_of_the_scored_weights(decay, shapes):
    precise = {"TEST__PRECISE_BN__ENABLED": True, "TEST__PRECISE_BN__NUM_ITER": 3}
    trainer = Trainer(prepared(DIAGNET, shapes, SOLVER__EMA_DECAY=decay, **precise))
    trainer.run()
    state, model = trainer.checkpoint()["model"], trainer.model
    images = torch.cat([model.normalized(trainer.batches[item]) for item in (2, 3, 4)])
    stem = "backbone.bottom_up.stem.conv1."
    maps = torch.conv2d(images, state[stem + "weight"], stride=2, padding=3)
    for name, measure in (("running_mean", torch.mean), ("running_var", torch.var)):
        expected = measure(maps, (0, 2, 3))
        torch.testing.assert_close(state[f"{stem}norm.{name}"], expected, rtol=1e-3, atol=1e-5)
