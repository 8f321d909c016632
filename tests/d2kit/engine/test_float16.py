"""Training as on a GPU before Ampere, with a CPU computing in float16 in its place."""

import pytest
import torch
from helpers import APN, DEFAULT, DIAGNET, RESNET_18, prepared, tiny

from d2kit.checkpoint.weights import Weights
from d2kit.engine import state
from d2kit.engine.loss_scaling import LossScaling
from d2kit.engine.trainer import Trainer
from d2kit.modeling.speed import precision


@pytest.fixture
def on_an_old_gpu(monkeypatch, seeded_timm):
    monkeypatch.setattr(state, "trains_in_float16", lambda device: True)


def test_only_a_gpu_without_bfloat16_takes_float16(monkeypatch):
    for has_bf16 in (True, False):
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda own=has_bf16, **_: own)
        assert precision.trains_in_float16(torch.device("cuda")) != has_bf16
    assert not precision.trains_in_float16(torch.device("cpu"))


@pytest.mark.parametrize("config", [APN, DIAGNET, DEFAULT])
def test_the_gradients_are_those_of_float32(config, shapes, on_an_old_gpu):
    gradients, types = [], set()
    for amp in (False, True):
        opts = tiny(config, RESNET_18 | {"SOLVER.AMP.ENABLED": amp, "SOLVER.MAX_ITER": 1})
        job = prepared(config, shapes, **opts)
        trainer = Trainer(job)
        if amp:  # At the usual first scale, a step may overflow and be skipped.
            saved = trainer.state.scaling.state_dict()
            trainer.state.scaling.load_state_dict(saved | {"scale": 64.0})
        for layer in trainer.model.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.register_forward_hook(lambda _, __, output: types.add(output.dtype))
        trainer.run()
        trained = [p.grad.flatten() for p in trainer.model.parameters() if p.grad is not None]
        gradients.append(torch.cat(trained))
    assert types == {torch.float32, torch.float16}
    assert torch.cosine_similarity(*gradients, dim=0) > 0.9
    assert 0.9 < gradients[1].norm() / gradients[0].norm() < 1.1


def test_an_overflow_skips_every_optimiser_and_lowers_the_scale():
    weights = [torch.nn.Parameter(torch.ones(1)) for _ in range(2)]
    optimizers = [torch.optim.SGD([weight], lr=0.5) for weight in weights]
    scaling = LossScaling(optimizers, torch.device("cpu"), enabled=True)

    def step(factor):
        for optimizer in optimizers:
            optimizer.zero_grad()
        scaling.backward((weights[0] + factor * weights[1].half()).sum())
        scaling.step(lambda: torch.nn.utils.clip_grad_norm_(weights, 10))
        return [weight.item() for weight in weights], scaling.state_dict()["scale"]

    assert step(1) == ([0.5, 0.5], 4096) and step(1000) == ([0.5, 0.5], 2048)
    assert not scaling.has_failed
    for _ in range(18):
        step(torch.inf)
    assert scaling.has_failed


def test_a_resumed_run_keeps_its_scale(shapes, on_an_old_gpu):
    trainer = Trainer(job := prepared(DIAGNET, shapes, SOLVER__MAX_ITER=1))
    scaling = trainer.state.scaling
    scaling.load_state_dict(scaling.state_dict() | {"scale": 8.0})
    trainer.run()
    checkpoint = trainer.checkpoint()
    job.weights, job.resumed = Weights.of_run("saved", checkpoint["model"], job.plan), True
    job.weights.extras = checkpoint
    assert Trainer(job).state.scaling.state_dict() == scaling.state_dict()
