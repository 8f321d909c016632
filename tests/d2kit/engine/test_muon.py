"""Muon against its equations in float64, and against timm's."""

import timm.optim
import torch
from torch import nn

from d2kit.engine import muon

SHAPES = [(8, 4, 3, 3), (8, 36), (8, 4, 3, 3), (24, 6), (5, 7, 1, 1)]
OPTIONS = {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}


def movement(make_step, dtype=torch.float32):
    """How far three steps take the weights. The first has no gradient in the second step."""
    torch.manual_seed(0)
    weights = [nn.Parameter(torch.randn(shape).to(dtype)) for shape in SHAPES]
    start, step = nn.utils.parameters_to_vector(weights).detach(), make_step(weights)
    for number in range(3):
        for weight in weights:
            weight.grad = torch.randn(weight.shape).to(dtype)
        if number == 1:
            weights[0].grad = None
        step()
    return (nn.utils.parameters_to_vector(weights).detach() - start).float()


def ours(weights):
    return muon.Muon([{"params": weights}], **OPTIONS).step


def literal(weights):
    averages = dict.fromkeys(weights, 0)

    def step():
        for weight in (w for w in weights if w.grad is not None):
            averages[weight] = 0.9 * averages[weight] + 0.1 * weight.grad
            u, s, vh = torch.linalg.svd(
                (0.1 * weight.grad + 0.9 * averages[weight]).flatten(1), full_matrices=False
            )
            s = s / s.norm()
            for _ in range(5):
                s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
            update = 0.2 * max(weight.flatten(1).shape) ** 0.5 * (u * s @ vh).view_as(weight)
            weight.data -= 0.02 * (update + 0.1 * weight.data)

    return step


def test_without_bfloat16_it_is_exact_to_float32(monkeypatch):
    monkeypatch.setattr(muon, "has_bf16", lambda _: False)
    torch.testing.assert_close(movement(ours), movement(literal, torch.float64), atol=1e-5, rtol=0)


def test_with_bfloat16_it_is_timms(monkeypatch):
    def timms(weights):
        options = {"nesterov": True, "ns_coefficients": "original", **OPTIONS}
        groups = [{"params": weights, "use_muon": True}]
        return timm.optim.Muon(groups, adjust_lr_fn="match_rms_adamw", **options).step

    monkeypatch.setattr(muon, "has_bf16", lambda _: True)
    expected = movement(timms)
    assert (movement(ours) - expected).norm() < 0.02 * expected.norm()
