"""Propagation over the cosine graph (eq. 1 and 2), without keeping the adjacency.

Shapes: B images, N nodes, L features, E embedding width.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Images are taken in groups whose adjacency has at most this many entries.
_GROUP_ENTRIES = 2**26


def propagate(nodes: Tensor, values: Tensor) -> Tensor:
    """``D^-1/2 A D^-1/2 @ values``, where ``A = max(cosine(nodes, nodes), 0)``.

    Args:
        nodes: (B, N, L).
        values: (B, N, E).
    """
    unit = (nodes / nodes.norm(dim=2, keepdim=True).clamp(min=1e-6)).to(values.dtype)
    with torch.autocast(nodes.device.type, enabled=False):
        # Over a frozen trunk the adjacency has no gradient, and keeping it halves the work.
        if torch.is_grad_enabled() and unit.requires_grad:
            return _Propagate.apply(unit, values)
        return _forward(unit, values)[0]


def _groups(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    if torch.jit.is_tracing():  # A trace would keep the number of groups.
        return [tensors]
    size = max(_GROUP_ENTRIES // int(tensors[0].shape[1]) ** 2, 1)
    return list(zip(*(t.split(size) for t in tensors), strict=True))


def _adjacency(unit: Tensor) -> Tensor:
    return torch.bmm(unit, unit.transpose(1, 2)).relu_()


def _forward(unit: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The result (B, N, E) and ``D^-1/2`` (B, N, 1)."""
    results, scales = [], []
    for z, v in _groups(unit, values):
        adjacency = _adjacency(z)
        scale = adjacency.sum(2, keepdim=True).clamp(min=1e-6).rsqrt()
        results.append(scale * torch.bmm(adjacency, scale * v))
        scales.append(scale)
    return torch.cat(results), torch.cat(scales)


class _Propagate(torch.autograd.Function):
    """Recomputes the adjacency for the backward pass, and uses its symmetry there."""

    @staticmethod
    def forward(ctx: Any, unit: Tensor, values: Tensor) -> Tensor:
        result, scale = _forward(unit, values)
        ctx.save_for_backward(unit, values, result, scale)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        grad_units, grad_values = [], []
        for z, v, result, scale, g in _groups(*ctx.saved_tensors, grad):
            adjacency = _adjacency(z)
            scaled_g, scaled_v = scale * g, scale * v
            grad_v = scale * torch.bmm(adjacency, scaled_g)
            grad_degree = -0.5 * scale**2 * (g * result + grad_v * v).sum(2, keepdim=True)
            # dA + dA^T as one product; the padding keeps its inner size a multiple of 8.
            one = torch.ones_like(grad_degree)
            left = F.pad(torch.cat([scaled_g, scaled_v, grad_degree, one], dim=2), (0, 6))
            right = F.pad(torch.cat([scaled_v, scaled_g, one, grad_degree], dim=2), (0, 6))
            symmetric = torch.bmm(left, right.transpose(1, 2))
            symmetric = torch.ops.aten.threshold_backward(symmetric, adjacency, 0)
            grad_units.append(torch.bmm(symmetric, z))
            grad_values.append(grad_v)
        return torch.cat(grad_units), torch.cat(grad_values)
