"""What every model offers to the rest of d2kit."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import ResNet
from torch import Tensor, nn

from diagnet_d2 import TimmBackbone

from ..ops.batch import Batch, holds_image


class ClassLayer(NamedTuple):
    """A layer whose outputs are ``groups`` times: ``before``, ``width`` a class, and ``after``."""

    layer: nn.Module
    groups: int = 1
    before: int = 0
    width: int = 1
    after: int = 0

    def rows(self, classes: int) -> tuple[Tensor, Tensor]:
        """With this many classes, the rows (classes, ...) of each class and the rows of none."""
        end = self.before + classes * self.width
        rows = torch.arange(self.groups * (end + self.after)).view(self.groups, -1)
        own = rows[:, self.before : end].reshape(self.groups, classes, self.width)
        return own.transpose(0, 1), torch.cat([rows[:, : self.before], rows[:, end:]], 1)


class PaddedModel(nn.Module, ABC):
    """A Detectron2 model, ``network``, on padded batches. Checkpoints hold its state dict."""

    # Whether it computes on the padded tensors themselves. It can then be recorded as a CUDA graph
    # and exported, and it trains on objects that have no mask beside those that have one.
    fixed_shapes = False
    # Whether its exported graph takes any size, and not only the letterbox.
    exports_any_size = False

    def __init__(self, network: nn.Module, cfg: CfgNode) -> None:
        super().__init__()
        self.network: Any = network
        self.cfg = cfg

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(self, batch: Batch) -> dict[str, Tensor]:
        """ "boxes" (N, D, 4), "scores" (N, D) with -1 in empty slots, "classes" (N, D) and, from a
        mask model, "masks" (N, D, M, M): probabilities over each box.
        """

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.losses(batch) if self.training else self.detect(batch)

    def class_layers(self) -> list[ClassLayer]:
        return []

    def mask_head(self) -> str:
        """The beginning of the keys of the layers that only masks need."""
        return "roi_heads.mask_head."

    def pretrained_part(self) -> nn.Module | None:
        """The network under the neck."""
        return next((m for m in self.modules() if isinstance(m, ResNet | TimmBackbone)), None)

    @property
    def phase(self) -> str:
        """A name for the set of parameters that the current step trains."""
        return ""

    @property
    def has_phases(self) -> bool:
        return False

    def pixels(self, batch: Batch) -> Tensor:
        """(N, H, W, 3) uint8, in the network's order of channels."""
        return batch["images"].flip(3) if self.cfg.INPUT.FORMAT == "BGR" else batch["images"]

    def normalized(self, batch: Batch) -> Tensor:
        """(N, 3, H, W), exactly zero in the padding."""
        mean, std = self.network.pixel_mean.flatten(), self.network.pixel_std.flatten()
        images = (self.pixels(batch).float() - mean) / std
        return (images * holds_image(batch)[..., None]).permute(0, 3, 1, 2)
