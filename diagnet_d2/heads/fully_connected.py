"""YOLOv1's head and loss (Redmon et al., CVPR 2016).

Shapes: B images, G padded boxes an image, S cells, P boxes a cell, K classes.
"""

from typing import NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ..graph import pool_to
from .assignment import box_iou


class CellOutputs(NamedTuple):
    # (B, S, P, 4): the centre within its cell, and the square roots of the size over the image's
    coords: Tensor
    confidence: Tensor  # (B, S, P)
    classes: Tensor  # (B, S, K)
    size: tuple[int, int]


class FullyConnectedHead(nn.Module):
    """Pools one map to the grid, and predicts every cell through one hidden layer."""

    @configurable
    def __init__(
        self,
        *,
        input_shape: list[ShapeSpec],
        num_classes: int,
        grid: int = 7,
        num_boxes: int = 2,
        hidden_dim: int = 4096,
    ) -> None:
        super().__init__()
        if len(input_shape) != 1:
            raise ValueError("The fc head takes one map: set MODEL.DIAGNET.HEAD.IN_FEATURES")
        self.grid, self.num_boxes = grid, num_boxes
        self.fc = nn.Linear(input_shape[0].channels * grid**2, hidden_dim)
        self.predictor = nn.Linear(hidden_dim, grid**2 * (5 * num_boxes + num_classes))
        nn.init.normal_(self.predictor.weight, std=0.001)
        # Every box starts in the middle of its cell, a quarter of the image wide.
        cell = torch.zeros(5 * num_boxes + num_classes)
        cell[: 4 * num_boxes] = 0.5
        self.predictor.bias = nn.Parameter(cell.repeat(grid**2))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: list[ShapeSpec]) -> dict:
        head = cfg.MODEL.DIAGNET.HEAD
        return {
            "input_shape": input_shape,
            "num_classes": cfg.MODEL.DIAGNET.NUM_CLASSES,
            "grid": head.FC_GRID,
            "num_boxes": head.FC_BOXES,
            "hidden_dim": head.FC_DIM,
        }

    def forward(self, features: list[Tensor], size: tuple[int, int]) -> CellOutputs:
        x = F.leaky_relu(self.fc(pool_to(features[0], self.grid).flatten(1)), 0.1)
        x = self.predictor(F.dropout(x, 0.5, self.training)).float()
        x, p = x.view(x.shape[0], self.grid**2, -1), self.num_boxes
        coords = x[..., : 4 * p].reshape(x.shape[0], -1, p, 4)
        return CellOutputs(coords, x[..., 4 * p : 5 * p], x[..., 5 * p :], size)

    def _corners(self, device: torch.device) -> Tensor:
        """Column and row (S, 2) of each cell."""
        steps = torch.arange(self.grid, device=device)
        return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).flatten(0, 1)

    def _boxes(self, outputs: CellOutputs) -> Tensor:
        """XYXY boxes (B, S, P, 4) in pixels."""
        coords = outputs.coords
        centre = (coords[..., :2] + self._corners(coords.device)[:, None]) / self.grid
        half = coords[..., 2:].square() / 2
        return _scale(torch.cat([centre - half, centre + half], 3), *outputs.size)

    def decode(self, outputs: CellOutputs) -> tuple[Tensor, Tensor]:
        """Boxes (B, S * P, 4) in pixels, and scores (B, S * P, K)."""
        scores = outputs.confidence.clamp(0, 1)[..., None] * outputs.classes.clamp(0, 1)[:, :, None]
        return self._boxes(outputs).flatten(1, 2), scores.flatten(1, 2)

    def losses(
        self, outputs: CellOutputs, gt_boxes: Tensor, gt_classes: Tensor
    ) -> dict[str, Tensor]:
        """Squared errors, summed over an image. A cell learns the largest box centred in it."""
        device, (height, width) = gt_boxes.device, outputs.size
        unit = _scale(gt_boxes, 1 / height, 1 / width)
        centre, extent = (unit[..., :2] + unit[..., 2:]) / 2, unit[..., 2:] - unit[..., :2]
        cell = (centre * self.grid).floor().clamp(0, self.grid - 1)  # (B, G, 2)
        claims = (cell[:, None] == self._corners(device)[:, None]).all(3)  # (B, S, G)
        claims &= (gt_classes >= 0)[:, None]
        occupied = claims.any(2)
        matched = (claims * (1 + extent[..., 0] * extent[..., 1])[:, None]).argmax(2)
        rows = matched[..., None].expand(-1, -1, 4)
        coords = torch.cat([centre * self.grid - cell, extent.sqrt()], 2).gather(1, rows)

        iou = box_iou(self._boxes(outputs).detach(), gt_boxes.gather(1, rows)[:, :, None])
        responsible = iou.argmax(2, keepdim=True) == torch.arange(self.num_boxes, device=device)
        responsible &= occupied[..., None]
        classes = torch.arange(outputs.classes.shape[2], device=device)
        one_hot = (gt_classes.gather(1, matched)[..., None] == classes).float()
        errors = {
            "loss_box_reg": 5 * responsible * (outputs.coords - coords[:, :, None]).square().sum(3),
            "loss_confidence": torch.where(
                responsible, (outputs.confidence - iou).square(), 0.5 * outputs.confidence.square()
            ),
            "loss_cls": occupied * (outputs.classes - one_hot).square().sum(2),
        }
        return {name: error.sum() / len(gt_boxes) for name, error in errors.items()}


def _scale(boxes: Tensor, y: float, x: float) -> Tensor:
    return torch.stack([boxes[..., i] * (y if i % 2 else x) for i in range(4)], dim=-1)
