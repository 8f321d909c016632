"""The phase in which the pretrained part does not run: its maps come from the feature cache."""

import copy
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.feature_cache import FeatureCache, Maps
from ..data.image_store import ImageStore
from ..data.views import Resizing
from ..data.warping import warped_maps
from ..inference.compiled_cache import digest_of
from ..inference.runtimes import Dense, under_openvino, uses_openvino
from ..modeling.interface import MAPS_PREFIX, PaddedModel
from ..modeling.speed.folding import cast_weights, fold_for_inference
from ..modeling.speed.precision import autocast, can_train_in_bf16, has_bf16
from ..ops.batch import Batch
from ..utils.errors import UserError
from ..utils.sizes import padded_size


class FrozenTrunk:
    def __init__(self, cfg: CfgNode, model: PaddedModel, images: ImageStore) -> None:
        self.cfg, self.model, self.device = cfg, model, torch.device(cfg.MODEL.DEVICE)
        self.half = cfg.SOLVER.AMP.ENABLED and has_bf16(self.device)
        # A copy, which is folded and cast, and which a second phase leaves alone.
        trunk: Any = copy.deepcopy(model.pretrained_part())
        self.trunk = trunk.eval().requires_grad_(False)
        self._is_compiled = model.traces_at_any_size() and uses_openvino(cfg, model, 0)
        pixels = [cfg.INPUT.FORMAT, cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD]
        arithmetic = [self.half, self.device.type, cfg.SPEED.FAST, self._is_compiled]
        self.cache = FeatureCache(
            images,
            Resizing.in_training(cfg.INPUT),
            padded_size(cfg.INPUT.LETTERBOX or cfg.INPUT.MAX_SIZE_TRAIN),
            self.trunk.output_shape(),
            self._compute,
            digest_of(self.trunk, [pixels, arithmetic]),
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
        run = self._fastest_maps
        with autocast(self.device, self.half):
            maps = run({name: x.to(self.device) for name, x in batch.items()})
        return {name: value[0].permute(1, 2, 0) for name, value in maps.items()}

    @cached_property
    def _fastest_maps(self) -> Dense:
        """Made on first use, since the cache may hold every image already."""
        fold_for_inference(self.trunk)
        run: Dense = self._maps
        if self._is_compiled:
            run = under_openvino(run, self.trunk, self.cfg, self.half)
        if self.half:
            cast_weights(self.trunk, torch.bfloat16)
        return run

    def _maps(self, batch: Batch) -> Maps:
        return self.trunk(self.model.normalized(batch))


def check_frozen(model: PaddedModel) -> None:
    trunk = model.pretrained_part()
    if trunk is None or any(parameter.requires_grad for parameter in trunk.parameters()):
        raise UserError(
            "INPUT.WARP_FEATURES and SOLVER.TUNE.BLOCKS need a frozen network under the neck: "
            "set MODEL.TIMM.FROZEN True, or for a ResNet MODEL.BACKBONE.FREEZE_AT 5."
        )
