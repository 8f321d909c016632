"""One level's graph: node embedding and edge prediction (eq. 1-3).

docs/diagnet.md lists the departures from the printed equations.

Shapes: B images, N nodes, L features.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .adjacency import propagate


class Graph(NamedTuple):
    """The paper's ``X`` and the transpose of its ``Y``, both (B, N, L), nodes in row order."""

    nodes: Tensor
    prediction: Tensor

    def diagonal_map(self) -> Tensor:
        """The norm of each node's prediction, (B, grid, grid)."""
        grid = math.isqrt(self.nodes.shape[1])
        return self.prediction.float().norm(dim=2).view(-1, grid, grid)


class GraphBlock(nn.Module):
    """Standardises a map, pools it to ``grid`` x ``grid`` nodes and predicts ``Y`` on them."""

    compile_methods = ("forward",)

    def __init__(self, channels: int, embed_dim: int, grid: int, residual: bool) -> None:
        super().__init__()
        self.grid = grid
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.embed = nn.Linear(channels, embed_dim, bias=False)
        nn.init.xavier_uniform_(self.embed.weight)
        # The transpose of W_pred - I.
        self.delta = nn.Parameter(torch.zeros(grid**2, grid**2))
        self.gain = nn.Parameter(torch.ones(channels)) if residual else None

    def forward(self, x: Tensor) -> tuple[Tensor, Graph]:
        """Map (B, L, H, W) to ``Y``, or ``X + gain * Y``, of the same shape, and its graph."""
        x = self.norm(x)
        size, grid = (x.shape[2], x.shape[3]), (self.grid, self.grid)
        nodes = pool_to(x, self.grid).permute(0, 2, 3, 1).flatten(1, 2)
        graph = Graph(nodes, self.predict(nodes))

        y = graph.prediction.reshape(-1, *grid, int(x.shape[1])).permute(0, 3, 1, 2)
        if _is_free(size[0]) or size != grid:
            y = resize_nearest(y, size)
        return (y if self.gain is None else x + y * self.gain[:, None, None].to(y.dtype)), graph

    def predict(self, nodes: Tensor) -> Tensor:
        """Eq. 1-3 on nodes (B, N, L), as ``(W_pred^T H) (H^T X)``."""
        hidden = propagate(nodes, self.embed(nodes)).tanh()  # (B, N, L')
        context = hidden.transpose(1, 2) @ nodes  # (B, L', L)
        context = context / (self.grid**2 * math.sqrt(self.embed.out_features))
        mixed = hidden + F.linear(hidden.transpose(1, 2).contiguous(), self.delta).transpose(1, 2)
        return (mixed @ context).tanh()


def _is_free(length: int | Tensor) -> bool:
    """Whether a length is being traced, so that the graph must hold for any other."""
    return isinstance(length, Tensor)


def pool_to(x: Tensor, grid: int) -> Tensor:
    """Average (B, L, H, W) onto (B, L, grid, grid)."""
    height, width = x.shape[2:]
    if not _is_free(height) and height % grid == 0 and width % grid == 0:
        if height == width == grid:
            return x
        if not (x.is_cpu and x.requires_grad):  # There its backward pass is the slower.
            return F.avg_pool2d(x, (height // grid, width // grid))
    # Adaptive average pooling as two products, which unlike the operator can be exported.
    channels = int(x.shape[1])
    rows = _pooling(height, grid, x) @ x.permute(0, 2, 3, 1).flatten(2)
    rows = rows.reshape(-1, grid, width, channels).transpose(1, 2).flatten(2)
    cells = _pooling(width, grid, x) @ rows
    return cells.reshape(-1, grid, grid, channels).permute(0, 3, 2, 1)


def _pooling(length: int, grid: int, like: Tensor) -> Tensor:
    """Each cell's weights (grid, length) on the positions that it overlaps."""
    cells = torch.arange(grid, device=like.device)[:, None] * length
    positions = torch.arange(length, device=like.device) * grid
    overlaps = ((positions + grid > cells) & (positions < cells + length)).to(like.dtype)
    return overlaps / overlaps.sum(1, keepdim=True)


def resize_nearest(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize (B, L, H, W) in its own dtype, which autocast would widen."""
    if torch.jit.is_tracing():
        # ONNX's Resize rounds otherwise, and at some sizes would pick neighbouring cells.
        rows, columns = _nearest_cells(x.shape[2], size[0]), _nearest_cells(x.shape[3], size[1])
        cells = x.permute(0, 2, 3, 1).index_select(1, rows).index_select(2, columns)
        return cells.permute(0, 3, 1, 2)
    with torch.autocast(x.device.type, enabled=False):
        return F.interpolate(x, size=size, mode="nearest")


def _nearest_cells(cells: int, length: int) -> Tensor:
    """The cell that ``F.interpolate`` reads for each of ``length`` positions; it uses float32."""
    scale = torch.as_tensor(cells).float() / torch.as_tensor(length).float()
    return (torch.arange(length).float() * scale).floor().long()
