"""The graph and its losses against a literal float64 transcription of equations 1 to 10."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from diagnet_d2 import DiagonalLoss, GraphBlock, adjacency
from diagnet_d2.graph import Graph

GRID, SIZE = 6, (96, 144)


def literal_prediction(x, w_emb, w_pred):
    """Y (L, N) of one image's X (N, L)."""
    norms = x.norm(dim=1)
    a = (x @ x.T / (norms[:, None] * norms[None])).clamp(min=0)  # eq. 1
    d = torch.diag(a.sum(1) ** -0.5)
    h = torch.tanh(d @ a @ d @ x @ w_emb)  # eq. 2
    return torch.tanh(x.T @ (h @ h.T) @ w_pred / (len(x) * math.sqrt(h.shape[1])))  # eq. 3


def literal_loss(x, y, boxes, loss, target, alpha, squared):
    cell_h, cell_w = SIZE[0] / GRID, SIZE[1] / GRID
    distances = []
    for row in range(GRID):
        for column in range(GRID):
            point = np.array([(column + 0.5) * cell_w, (row + 0.5) * cell_h])
            distances.append(min(distance_to_segment(point, b[:2], b[2:]) for b in boxes.numpy()))
    d, delta = torch.tensor(distances), math.hypot(cell_h, cell_w) / 2
    if target == "hard":
        a_diag = ((d[:, None] <= delta) & (d[None] <= delta)).double()  # eq. 5
        a_perp = 1 - ((d[:, None] <= delta) | (d[None] <= delta)).double()  # eq. 6
    else:
        sigma = alpha * delta / math.sqrt(2)
        phi = torch.exp(-(d**2 if squared else d) / (2 * sigma**2))  # eq. 8
        a_diag, a_perp = torch.outer(phi, phi), torch.outer(1 - phi, 1 - phi)  # eq. 9, 10
    # Dividing by the root of the matrix's sum, which is sum(phi), is the degree normalisation.
    near, far = (torch.linalg.norm(y - x.detach().T @ a / a.sum().sqrt()) for a in (a_diag, a_perp))
    return near / far if loss == "comp" else near / math.sqrt(x.numel())  # eq. 7, 4


def distance_to_segment(point, a, b):
    if (point - a) @ (b - a) <= 0 or (point - b) @ (a - b) <= 0:
        return min(np.linalg.norm(point - a), np.linalg.norm(point - b))
    (u, v), (p, q) = b - a, point - a
    return abs(u * q - v * p) / np.linalg.norm(b - a)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("group_entries", [1, 2**26])
@pytest.mark.parametrize("frozen", [False, True])
def test_block_matches_the_equations(residual, scale, group_entries, frozen, monkeypatch):
    monkeypatch.setattr(adjacency, "_GROUP_ENTRIES", group_entries)
    block = GraphBlock(10, 4, GRID, residual).double()
    for parameter in block.parameters():
        nn.init.normal_(parameter, std=0.5)
    x = torch.randn(3, 10, GRID * scale, GRID * scale, dtype=torch.float64) + 2
    trained = [*block.parameters()] if frozen else [x.requires_grad_(), *block.parameters()]

    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    standard = (x - mean) / (variance + 1e-5).sqrt()
    nodes = standard.view(3, 10, GRID, scale, GRID, scale).mean((3, 5)).flatten(2).mT
    w_pred = torch.eye(GRID**2) + block.delta.T
    y = torch.stack([literal_prediction(n, block.embed.weight.T, w_pred) for n in nodes])
    y = y.view(3, 10, GRID, GRID).repeat_interleave(scale, 2).repeat_interleave(scale, 3)
    expected = standard + block.gain[:, None, None] * y if residual else y

    ours, seed = block(x)[0], torch.randn_like(x)
    torch.testing.assert_close(ours, expected, rtol=1e-10, atol=1e-12)
    grads = [torch.autograd.grad(out, trained, seed) for out in (ours, expected)]
    torch.testing.assert_close(*grads, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("loss", ["min", "comp"])
@pytest.mark.parametrize(
    ("target", "alpha", "squared"), [("hard", 1, True), ("soft", 1, True), ("soft", 0.5, False)]
)
def test_losses_match_the_equations(loss, target, alpha, squared):
    x = torch.randn(3, GRID**2, 7, dtype=torch.float64, requires_grad=True)
    y = torch.randn(3, GRID**2, 7, dtype=torch.float64, requires_grad=True)
    corners = torch.rand(3, 2, 2, dtype=torch.float64) * 50
    boxes = torch.cat([corners, corners + 10 + 30 * torch.rand_like(corners)], dim=2)
    valid = torch.tensor([[True, True], [True, False], [False, False]])

    module = DiagonalLoss(loss=loss, target=target, alpha=alpha, squared=squared)
    ours = module(Graph(x, y), boxes, valid, SIZE)
    terms = [
        literal_loss(x[i], y[i].T, boxes[i][valid[i]], loss, target, alpha, squared) for i in (0, 1)
    ]
    torch.testing.assert_close(ours, sum(terms) / 2, rtol=1e-10, atol=0)
    grad_x, grad_y = torch.autograd.grad(ours, [x, y], allow_unused=True)
    assert grad_x is None
    torch.testing.assert_close(
        grad_y, torch.autograd.grad(sum(terms) / 2, y)[0], rtol=1e-8, atol=1e-14
    )
    assert module(Graph(x, y), boxes, valid & False, SIZE) == 0


def test_identical_nodes_give_finite_gradients():
    block = GraphBlock(4, 2, 3, residual=True)
    x = torch.ones(2, 4, 3, 3, requires_grad=True)
    block(x)[0].sum().backward()
    assert x.grad.isfinite().all() and block.embed.weight.grad.isfinite().all()
