"""Whole models give the same with CUDA graphs as without."""

import numpy as np
import pytest
import torch
from helpers import ALL_DETECTIONS, APN, DEFAULT, DIAGNET, RESNET_18, prepared, tiny, train

from d2kit import Predictor
from d2kit.data.synthetic import scene
from d2kit.engine.trainer import Trainer

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("config", [DEFAULT, APN, DIAGNET]),
    pytest.mark.usefixtures("seeded_timm"),
]
ON_A_GPU = {"MODEL.DEVICE": "cuda", "DATALOADER.NUM_WORKERS": 0, "INPUT.LETTERBOX": 128}
ON_A_GPU |= RESNET_18


def gradients_of_each_step(config, data, graphs):
    """At a rate so low that rounding does not lead two runs apart."""
    opts = {"SOLVER.MAX_ITER": 10, "SOLVER.BASE_LR": 1e-12, "SOLVER.BASE_LR_END": 0}
    opts |= {"SPEED.CUDA_GRAPHS": graphs, "SOLVER.AMP.ENABLED": False}
    if config == DEFAULT:
        opts |= {"SOLVER.TUNE.BLOCKS": 2, "SOLVER.TUNE.FROM": 0.5}
    trainer, steps = Trainer(prepared(config, data, **tiny(config, ON_A_GPU | opts))), []
    with trainer.loading():
        for step in range(10):
            trainer.iter = step
            trainer.run_step()
            parameters = trainer.model.parameters()
            steps.append(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))
    assert bool(trainer._backward._graphs) == graphs
    return steps


def test_training(config, shapes):
    eager, replayed = (gradients_of_each_step(config, shapes, on) for on in (False, True))
    for expected, found in zip(eager, replayed, strict=True):
        assert (found - expected).norm() < 0.01 * expected.norm()


def test_prediction(config, shapes):
    assert train(config, shapes, "run", **tiny(config, ON_A_GPU | ALL_DETECTIONS)) == 0
    eager, replayed = (Predictor("run", opts=["SPEED.CUDA_GRAPHS", on]) for on in (False, True))
    for seed in range(5):
        image = scene(np.random.default_rng(seed), 96, 128)[0]
        expected, found = (predict(image)["instances"] for predict in (eager, replayed))
        assert len(expected)
        torch.testing.assert_close(found.scores, expected.scores)
        torch.testing.assert_close(found.pred_boxes.tensor, expected.pred_boxes.tensor)
    assert replayed.detector._graphed._graphs
