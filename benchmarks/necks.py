"""The necks alone, forward and backward: compiled on a GPU, as in a long run."""

import math
from argparse import Namespace
from collections.abc import Callable

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import FPN, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from apn_d2 import APN
from d2kit.modeling.speed.precision import autocast, has_bf16
from d2kit.utils.process import keep_freed_memory
from diagnet_d2 import GraphBlock

from .harness import Figures, measure


class _Stages(Backbone):
    """Fixed maps of ResNet-50's shapes. As in the standard recipe, res2 is frozen."""

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        n, _, height, width = images.shape
        self.maps = {
            f"res{s}": _random((n, 2 ** (s + 6), height >> s, width >> s), images.device, s > 2)
            for s in range(2, 6)
        }

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {f"res{s}": ShapeSpec(channels=2 ** (s + 6), stride=2**s) for s in range(2, 6)}

    def forward(self, _: Tensor) -> dict[str, Tensor]:
        return self.maps


def _random(shape: tuple[int, ...], device: torch.device, grad: bool) -> Tensor:
    dtype = torch.bfloat16 if has_bf16(device) else torch.float32
    x = torch.randn(shape, device=device, dtype=dtype)
    return x.contiguous(memory_format=torch.channels_last).requires_grad_(grad)


def _time(module: nn.Module, forward: Callable[[], list[Tensor]], leaves: list[Tensor]) -> Figures:
    keep_freed_memory()
    device = leaves[0].device
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = [*module.parameters(), *(x for x in leaves if x.requires_grad)]

    def step() -> None:
        with autocast(device, True):
            outputs = forward()
        torch.autograd.grad(outputs, inputs, [x.detach() for x in outputs])

    if device.type == "cpu":
        return measure(step, 1, 2)
    step()
    torch.cuda.reset_peak_memory_stats()  # Compiling tries kernels out on copies.
    return measure(step, 5, 20)


def pyramid(args: Namespace, neck: str) -> Figures:
    gpu = args.device == "cuda"
    images = _random((8 if gpu else 2, 3, 800, 1344), torch.device(args.device), False).float()
    stages = _Stages(images)
    build = APN if neck == "APN" else FPN
    module = build(bottom_up=stages, in_features=list(stages.maps), out_channels=256)
    run = torch.compile(module, disable=not gpu)
    return _time(module, lambda: list(run(images).values()), list(stages.maps.values()))


class _LiteralBlock(GraphBlock):
    """Equations 1 to 3 as they are written, with every N x N matrix."""

    def predict(self, nodes: Tensor) -> Tensor:
        unit = F.normalize(nodes, dim=2)
        adjacency = (unit @ unit.mT).relu()
        scale = adjacency.sum(2).rsqrt()
        hidden = (
            scale[:, :, None] * adjacency * scale[:, None] @ nodes @ self.embed.weight.T
        ).tanh()
        w_pred = torch.eye(len(self.delta), device=nodes.device) + self.delta.T
        product = nodes.mT @ (hidden @ hidden.mT) @ w_pred
        return (product / (len(w_pred) * math.sqrt(hidden.shape[2]))).tanh().mT


def graph(args: Namespace, literal: bool) -> Figures:
    gpu = args.device == "cuda"
    x = _random((16 if gpu else 8, 256, 56, 56), torch.device(args.device), True)
    module = (_LiteralBlock if literal else GraphBlock)(256, 128, 56, residual=False)
    run = torch.compile(module, disable=literal or not gpu)
    return _time(module, lambda: [run(x)[0]], [x])
