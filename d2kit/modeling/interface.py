"""What every model offers to the rest of d2kit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import ResNet
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads import Res5ROIHeads
from torch import Tensor, nn

from apn_d2 import APN
from diagnet_d2 import AnchorFreeHead
from timm_d2 import TimmBackbone, traces_at_any_size

from ..config.settings import PROPOSALS_AFTER_NMS, PROPOSALS_BEFORE_NMS
from ..ops import plain
from ..ops.batch import Batch, holds_image
from ..utils.errors import UserError

# A batch's entries that begin so are the pretrained part's maps (N, H, W, C), given in its place.
MAPS_PREFIX = "maps/"
# Narrower matrices are not among the hidden weights.
_MIN_HIDDEN_WIDTH = 32
_KNOWN_PACKAGES = ("apn_d2", "d2kit", "detectron2", "diagnet_d2", "timm", "timm_d2", "torch")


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

    # Whether it trains on the padded tensors themselves. It can then be recorded as a CUDA graph,
    # and it trains on objects that have no mask beside those that have one.
    fixed_shapes = False
    # Whether it detects on them, so that it can be traced: for export, or for another runtime.
    traceable = False
    # Whether anything but its pretrained part may read the pixels.
    reads_pixels = True

    def __init__(self, network: nn.Module, cfg: CfgNode) -> None:
        super().__init__()
        self.network: Any = network
        self.cfg = cfg

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(self, batch: Batch) -> dict[str, Tensor]:
        """ "boxes" (N, D, 4), "scores" (N, D) with -1 in empty slots, "classes" (N, D) and, from a
        mask model, "masks" (N, D, M, M): probabilities over each box. A keypoint model adds
        "keypoints" (N, D, K, 3): x, y and score.
        """

    def dense(self, batch: Batch) -> dict[str, Tensor]:
        """The first part of :meth:`detect`, whose work depends on the batch's shape alone."""
        return {}

    def finish(
        self, dense: dict[str, Tensor], batch: Batch, lowest: float = 0
    ) -> dict[str, Tensor]:
        """The rest of :meth:`detect`, for a caller that keeps only scores from ``lowest`` up.

        Weaker ones may be missing, unless they are needed to tell that the image is crowded.
        """
        return self.detect(batch)

    def candidates(self, batch: Batch) -> dict[str, Tensor]:
        """ "boxes" (N, A, 4), "scores" (N, A, K) and any "masks" (N, A, M, M), from which NMS
        selects the detections. Where later stages need those, it has been applied already.
        """
        found = self.detect(batch)
        classes = found.pop("classes")[..., None] == torch.arange(len(self.cfg.DATASETS.CLASSES))
        return found | {"scores": found["scores"].relu()[..., None] * classes.float()}

    def traces_at_any_size(self) -> bool:
        """Whether a trace holds for other sizes than its example's."""
        trunk = self.pretrained_part()
        return not isinstance(trunk, TimmBackbone) or traces_at_any_size(trunk.name)

    def score_threshold(self) -> float:
        """The score that a detection must exceed."""
        return self._own_setting("test_score_thresh", self.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)

    def masks(self, batch: Batch, boxes: Tensor, classes: Tensor) -> Tensor:
        """Probabilities (D, M, M) over given ``boxes`` (D, 4), for a batch of one image."""
        raise UserError("TEST.AUG does not support this model's masks. Turn it off.")

    def nms_threshold(self) -> float:
        """The overlap above which two of its detections are one."""
        return self._own_setting("test_nms_thresh", self.cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST)

    def _own_setting(self, name: str, default: float) -> float:
        return next((vars(m)[name] for m in self.network.modules() if name in vars(m)), default)

    def forward(self, batch: Batch | list[dict[str, Any]]) -> Any:
        """Also takes what a Detectron2 mapper gives, and then answers as the network does."""
        if isinstance(batch, list):
            return self.network(batch)
        work = self.losses if self.training else self.detect
        maps = {
            name.removeprefix(MAPS_PREFIX): value.permute(0, 3, 1, 2)
            for name, value in batch.items()
            if name.startswith(MAPS_PREFIX)
        }
        if not maps:
            return work(batch)
        part: Any = self.pretrained_part()
        part.forward = lambda _: maps
        try:
            return work(batch)
        finally:
            del part.forward

    @contextmanager
    def limited_to(self, detections: int) -> Iterator[None]:
        """Raise the caps on an image's detections, and on the candidates that lead to them."""
        caps = [(values, name, factor) for values, name, factor in self._caps() if name in values]
        before = [values[name] for values, name, _ in caps]
        for values, name, factor in caps:
            values[name] = max(values[name], factor * detections)
        try:
            yield
        finally:
            for (values, name, _), value in zip(caps, before, strict=True):
                values[name] = value

    def _caps(self) -> Iterator[tuple[dict, Any, int]]:
        """Each cap's dictionary and key, and how many of its kind a detection needs.

        These are the names in Detectron2's heads, which a user's own will mostly inherit.
        """
        for module in self.network.modules():
            attributes = vars(module)
            yield attributes, "max_detections_per_image", 1
            yield attributes, "test_topk_per_image", 1
            yield attributes, "test_topk_candidates", 10
            if isinstance(module, RPN):  # By whether it is training.
                yield module.pre_nms_topk, False, PROPOSALS_BEFORE_NMS
                yield module.post_nms_topk, False, PROPOSALS_AFTER_NMS

    def class_layers(self) -> list[ClassLayer]:
        return []

    def optional_parts(self) -> dict[str, str]:
        """By name, the beginning of the keys of each part that only one task needs."""
        return {
            "mask head": "roi_heads.mask_head.",
            "keypoint head": "roi_heads.keypoint_head.",
            "semantic head": "sem_seg_head.",
        }

    def users_parts(self) -> tuple[str, ...]:
        """The beginning of the keys of each part whose class the user wrote."""
        names = [
            name
            for name, module in self.network.named_modules()
            if type(module).__module__.partition(".")[0] not in _KNOWN_PACKAGES
        ]
        if "" in names:  # the whole model
            names += [name for name, _ in self.network.named_children() if name != "backbone"]
        return tuple(f"{name}." for name in names if name)

    def pretrained_head(self) -> dict[str, nn.Module]:
        """By name, the stages of the pretrained network that lie in the ROI heads, as in C4."""
        heads = getattr(self.network, "roi_heads", None)
        return {"res5": heads.res5} if isinstance(heads, Res5ROIHeads) else {}

    def pretrained_part(self) -> nn.Module | None:
        """The network under the neck."""
        return next((m for m in self.modules() if isinstance(m, ResNet | TimmBackbone)), None)

    def pretrained_depths(self) -> dict[nn.Parameter, int]:
        """For each parameter of the pretrained part, how many blocks lie above its own."""
        part: Any = self.pretrained_part()
        if isinstance(part, TimmBackbone):
            by_name = part.parameter_depths()
            depths = {parameter: by_name[name] for name, parameter in part.named_parameters()}
        else:
            blocks = [part.stem, *(b for stage in part.stages for b in stage)] if part else []
            depths = {p: depth for depth, block in enumerate(blocks) for p in block.parameters()}
        deepest = max(depths.values(), default=0)
        return {parameter: deepest - depth for parameter, depth in depths.items()}

    def hidden_weights(self) -> list[nn.Parameter]:
        """The weights that suit Muon: wide inner layers that start from random values."""
        excluded = {layer for part in self._not_hidden() for layer in part.modules()}
        return [
            layer.weight  # type: ignore[misc]
            for layer in self.modules()
            if isinstance(layer, nn.Conv2d | nn.Linear)
            and layer not in excluded
            and min(layer.weight.flatten(1).shape) >= _MIN_HIDDEN_WIDTH
        ]

    def _not_hidden(self) -> list[nn.Module]:
        parts = [self.pretrained_part(), *(x.layer for x in self.class_layers())]
        for module in self.modules():
            if isinstance(module, APN):  # These start at chosen values.
                parts += [module.attention, module.fusion]
            if isinstance(module, AnchorFreeHead):
                parts += [branch[-1] for branch in module.box_branches]  # type: ignore[index]
        return [part for part in parts if part is not None]

    def rate_factors(self) -> dict[nn.Parameter, float]:
        """Multiples of the learning rate, for the parameters that need their own."""
        return {}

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
        if plain.is_wanted():  # The padding is then marked by pixels of -1.
            pixels = batch["images"].permute(0, 3, 1, 2)
            if self.cfg.INPUT.FORMAT == "BGR":
                pixels = torch.cat(pixels.split(1, dim=1)[::-1], 1)
            normalized = (pixels - self.network.pixel_mean) / self.network.pixel_std
            return normalized * (pixels + 1).clamp(0, 1)
        count, height, width, _ = batch["images"].shape
        if not self.reads_pixels and any(name.startswith(MAPS_PREFIX) for name in batch):
            return self.network.pixel_mean.new_zeros(()).expand(count, 3, height, width)
        # A CPU is several times faster over whole rows than over three channels at a time.
        mean, std = (
            x.flatten().repeat(width) for x in (self.network.pixel_mean, self.network.pixel_std)
        )
        rows = (self.pixels(batch).flatten(2).float() - mean) / std * holds_image(batch, channels=3)
        return rows.reshape(count, height, width, 3).permute(0, 3, 1, 2)
