"""Diagonal targets (eq. 5, 6, 8-10) and the losses on them (eq. 4, 7).

Shapes: B images, G padded boxes an image, N nodes, L features.
"""

import math

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from .graph import Graph


def diagonal_distance(boxes: Tensor, valid: Tensor, size: tuple[int, int], grid: int) -> Tensor:
    """Distance from each node to the nearest box's top-left to bottom-right segment.

    Args:
        boxes: (B, G, 4) XYXY in pixels.
        valid: (B, G), false for padding.
        size: height and width of the input that the grid covers.

    Returns:
        (B, N) in pixels; infinite for an image without boxes.
    """
    centres = (torch.arange(grid, device=boxes.device, dtype=boxes.dtype) + 0.5) / grid
    x = (centres * size[1]).repeat(grid) - boxes[..., 0:1]  # (B, G, N)
    y = (centres * size[0])[:, None].expand(grid, grid).flatten() - boxes[..., 1:2]
    dx, dy = boxes[..., 2:3] - boxes[..., 0:1], boxes[..., 3:4] - boxes[..., 1:2]
    along = ((x * dx + y * dy) / (dx * dx + dy * dy).clamp(min=1e-12)).clamp(0, 1)
    squared = (x - along * dx) ** 2 + (y - along * dy) ** 2
    return squared.masked_fill(~valid[..., None], math.inf).amin(1).sqrt()


class DiagonalLoss(nn.Module):
    """``L_min`` or ``L_comp`` of one graph, averaged over the images that have boxes."""

    compile_methods = ("forward",)

    @configurable
    def __init__(
        self, *, loss: str = "comp", target: str = "soft", alpha: float = 1.0, squared: bool = True
    ) -> None:
        super().__init__()
        if loss not in ("min", "comp"):
            raise ValueError(f"MODEL.DIAGNET.DIAGONAL.LOSS must be 'min' or 'comp', not {loss!r}")
        if target not in ("hard", "soft"):
            raise ValueError(
                f"MODEL.DIAGNET.DIAGONAL.TARGET must be 'hard' or 'soft', not {target!r}"
            )
        if alpha <= 0:
            raise ValueError(f"MODEL.DIAGNET.DIAGONAL.ALPHA must be positive, not {alpha}")
        self.loss, self.target, self.alpha, self.squared = loss, target, alpha, squared

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        node = cfg.MODEL.DIAGNET.DIAGONAL
        return {
            "loss": node.LOSS,
            "target": node.TARGET,
            "alpha": node.ALPHA,
            "squared": node.SQUARED,
        }

    def membership(self, boxes: Tensor, valid: Tensor, size: tuple[int, int], grid: int) -> Tensor:
        """``phi`` (B, N), such that ``A_diag = phi phi^T``. Arguments as for the distance."""
        distance = diagonal_distance(boxes, valid, size, grid)
        delta = math.hypot(*size) / grid / 2
        if self.target == "hard":
            return (distance <= delta).to(distance.dtype)
        two_sigma_squared = (self.alpha * delta) ** 2
        return torch.exp(-(distance**2 if self.squared else distance) / two_sigma_squared)

    def forward(self, graph: Graph, boxes: Tensor, valid: Tensor, size: tuple[int, int]) -> Tensor:
        nodes, prediction = graph.nodes.detach(), graph.prediction
        phi = self.membership(boxes, valid, size, math.isqrt(nodes.shape[1]))
        energy = torch.linalg.vector_norm(prediction, dim=(1, 2), dtype=phi.dtype) ** 2
        # Row 0 is the diagonal and row 1 its complement. Each target is weights^T @ mean, so
        # the squared distance to it expands without building it.
        weights = torch.stack([phi, 1 - phi], dim=1)  # (B, 2, N)
        shares = weights / weights.sum(2, keepdim=True).clamp(min=1e-12)
        mean = (shares.to(nodes.dtype) @ nodes).to(phi.dtype)  # (B, 2, L)
        projected = (weights.to(prediction.dtype) @ prediction).to(phi.dtype)
        squared = energy[:, None] - 2 * (projected * mean).sum(2)
        squared = squared + weights.square().sum(2) * mean.square().sum(2)
        near, far = squared.clamp(min=1e-12).sqrt().unbind(1)

        loss = near / (far if self.loss == "comp" else math.sqrt(nodes.shape[1] * nodes.shape[2]))
        has_boxes = valid.any(1)
        return (loss * has_boxes).sum() / has_boxes.sum().clamp(min=1)
