"""The phase in which the pretrained part does not run: its maps come from the feature cache."""

import copy
import hashlib
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..data.feature_cache import FeatureCache, Maps
from ..data.image_store import ImageStore
from ..data.views import Resizing
from ..data.warping import warped_maps
from ..modeling.interface import MAPS_PREFIX, PaddedModel
from ..modeling.speed.folding import fold_for_inference
from ..modeling.speed.precision import autocast, can_train_in_bf16, has_bf16
from ..ops.batch import Batch
from ..utils.errors import UserError
from ..utils.sizes import padded_size


class FrozenTrunk:
    def __init__(self, cfg: CfgNode, model: PaddedModel, images: ImageStore) -> None:
        self.model, self.device = model, torch.device(cfg.MODEL.DEVICE)
        trunk: Any = model.pretrained_part()
        self.half = cfg.SOLVER.AMP.ENABLED and has_bf16(self.device)
        # A copy whose weights are cast once, and not again for each image.
        self.trunk = copy.deepcopy(trunk).eval().requires_grad_(False)
        fold_for_inference(self.trunk, torch.bfloat16 if self.half else torch.float32)
        self.cache = FeatureCache(
            images,
            Resizing.in_training(cfg.INPUT),
            padded_size(cfg.INPUT.LETTERBOX or cfg.INPUT.MAX_SIZE_TRAIN),
            self.trunk.output_shape(),
            self._compute,
            self._digest(cfg, trunk),
            cfg.DATALOADER.FEATURE_CACHE_GB * 2**30,
        )

    def prepare(self, samples_left: int) -> None:
        """Fill the cache ahead, unless the run is too short to see every image."""
        images = len(self.cache.split) if samples_left >= len(self.cache.split) else 0
        several = comm.get_world_size() > 1
        rank, ranks = (comm.get_local_rank(), comm.get_local_size()) if several else (0, 1)
        self.cache.prepare(range(rank, images, ranks))

    def with_maps(self, batch: Batch) -> Batch:
        half = self.half and can_train_in_bf16(self.device, batch)
        dtype = torch.bfloat16 if half else torch.float32
        maps = warped_maps(batch, self.cache, self.device, dtype)
        return batch | {MAPS_PREFIX + name: value for name, value in maps.items()}

    @torch.no_grad()
    def _compute(self, batch: Batch) -> Maps:
        images = self.model.normalized({name: x.to(self.device) for name, x in batch.items()})
        with autocast(self.device, self.half):
            maps = self.trunk(images)
        return {name: value[0].permute(1, 2, 0) for name, value in maps.items()}

    def _digest(self, cfg: CfgNode, trunk: nn.Module) -> str:
        pixels = [cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD]
        arithmetic = [self.half, self.device.type, cfg.SPEED.FAST, str(torch.__version__)]
        digest = hashlib.sha256(repr([pixels, arithmetic, trunk]).encode())
        for value in trunk.state_dict().values():
            digest.update(value.detach().cpu().contiguous().numpy())
        return digest.hexdigest()


def check_frozen(model: PaddedModel) -> None:
    trunk = model.pretrained_part()
    if trunk is None or any(parameter.requires_grad for parameter in trunk.parameters()):
        raise UserError(
            "INPUT.WARP_FEATURES and SOLVER.TUNE.BLOCKS need a frozen network under the neck: "
            "set MODEL.TIMM.FROZEN True, or for a ResNet MODEL.BACKBONE.FREEZE_AT 5."
        )
