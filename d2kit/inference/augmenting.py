"""TEST.AUG: an image at several sizes and mirrored, merged as Detectron2 merges them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.layers import batched_nms
from detectron2.structures import Instances
from torch import Tensor

from ..config import same, with_values
from ..data.images import Pixels
from ..data.views import Preprocessor, View
from ..ops.batch import Batch
from .tiling import KeptScale, Tiler

# With a letterbox, these multiples of it take the place of Detectron2's default sizes.
_ZOOMS = (0.75, 1, 1.25)


class _Seen(NamedTuple):
    batch: Batch | None  # None if the image took tiles
    is_mirrored: bool
    found: Instances  # on the image as it was given


def _preprocessors(cfg: CfgNode) -> list[Preprocessor]:
    aug, settings = cfg.TEST.AUG, cfg.INPUT
    if not settings.LETTERBOX and not settings.PIXEL_SCALE:
        longest = {"INPUT.MAX_SIZE_TEST": aug.MAX_SIZE}
        variants = [longest | {"INPUT.MIN_SIZE_TEST": size} for size in aug.MIN_SIZES]
    elif same(aug.MIN_SIZES, get_cfg().TEST.AUG.MIN_SIZES):
        variants = [{"INPUT.TEST_ZOOM": settings.TEST_ZOOM * zoom} for zoom in _ZOOMS]
    else:
        side = settings.LETTERBOX or settings.MIN_SIZE_TEST
        variants = [{"INPUT.TEST_ZOOM": min(size, aug.MAX_SIZE) / side} for size in aug.MIN_SIZES]
    plain = {"TEST.AUG.ENABLED": False}
    return [Preprocessor.from_config(with_values(cfg, values | plain)) for values in variants]


class Augmented:
    def __init__(
        self,
        cfg: CfgNode,
        tiler: Tiler,
        masks_of: Callable[[Batch, Tensor, Tensor], Tensor],
        nms_threshold: float,
    ) -> None:
        """
        Args:
            masks_of: the masks on a batch of one image, for given boxes and classes.
        """
        self.tilers = [Tiler(own, tiler.run, tiler.batch_pixels) for own in _preprocessors(cfg)]
        self.mirrors = [False, True] if cfg.TEST.AUG.FLIP else [False]
        self.masks_of, self.nms_threshold = masks_of, nms_threshold
        self.limit, self.device = cfg.TEST.DETECTIONS_PER_IMAGE, cfg.MODEL.DEVICE

    def __call__(self, image: Pixels, threshold: float, _: KeptScale | None = None) -> Instances:
        views = [self._see(image, t, mirrored) for t in self.tilers for mirrored in self.mirrors]
        found = Instances.cat([view.found for view in views])
        boxes, classes = found.pred_boxes.tensor, found.pred_classes
        kept = batched_nms(boxes, found.scores, classes, self.nms_threshold)
        found = found[kept[: max(self.limit, *(len(view.found) for view in views))]]
        found = found[found.scores >= threshold]
        # In tiles, each object keeps the mask of the view that found it.
        if found.has("mask_probs") and len(found) and all(view.batch for view in views):
            found.mask_probs = torch.stack([self._masks(view, found) for view in views]).mean(0)
        return found

    def _see(self, image: Pixels, tiler: Tiler, mirrored: bool) -> _Seen:
        if mirrored:
            image = np.ascontiguousarray(image[:, :][:, ::-1])
        (item,) = tiler.preprocess([image])
        batch = item if isinstance(item, dict) else None
        found = (tiler.run(batch)[0] if batch else tiler(image, 0)).to(self.device)
        if mirrored:
            found.pred_boxes.tensor = _mirrored(found)
        if found.has("mask_probs"):
            found.mask_probs = (found.mask_probs.flip(2) if mirrored else found.mask_probs).float()
        return _Seen(batch, mirrored, found)

    def _masks(self, seen: _Seen, found: Instances) -> Tensor:
        assert seen.batch is not None
        batch = {name: value.to(self.device) for name, value in seen.batch.items()}
        view = View(batch["output_sizes"].float(), batch["image_sizes"].float())
        boxes = _mirrored(found) if seen.is_mirrored else found.pred_boxes.tensor
        masks = self.masks_of(batch, view.to_canvas(boxes), found.pred_classes)
        return masks.flip(2) if seen.is_mirrored else masks


def _mirrored(found: Instances) -> Tensor:
    boxes = found.pred_boxes.tensor.clone()
    boxes[:, [0, 2]] = found.image_size[1] - boxes[:, [2, 0]]
    return boxes
