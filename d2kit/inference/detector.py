"""The one path from images to detections, for scoring and prediction alike."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..checkpoint.loading import load_weights
from ..checkpoint.weights import Weights
from ..data.loader import Batch, stack_images
from ..data.views import fitted_size, resize, round_up, test_limits, test_square
from ..modeling.building import PaddedModel, build_model
from ..modeling.speed.folding import fold_for_inference
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast, has_bf16
from ..ops.boxes import clip
from ..ops.dispatch import has_kernels


class Preprocessor(NamedTuple):
    """Resizes and pads. An image's padding depends on that image alone, never on its batch."""

    limits: tuple[int, int]
    square: int

    def __call__(self, images: Sequence[np.ndarray]) -> list[Batch]:
        """Batches of neighbours of one padded size, from (H, W, 3) RGB images, in order."""
        pairs = [(resize(x, fitted_size(*x.shape[:2], *self.limits)), x.shape[:2]) for x in images]  # type: ignore[call-arg]
        batches = []
        for size, group in groupby(pairs, lambda pair: self._padded(pair[0])):
            resized, sizes = zip(*group, strict=True)
            batches.append(stack_images(resized, *size) | {"output_sizes": torch.tensor(sizes)})
        return batches

    def _padded(self, image: np.ndarray) -> tuple[int, int]:
        return self.square or round_up(image.shape[0], 32), self.square or round_up(
            image.shape[1], 32
        )


def to_output_size(found: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
    """Padded detections in the pixels of the original images. Empty boxes are struck out."""
    scale = (batch["output_sizes"].float() / batch["image_sizes"].float()).flip(1).repeat(1, 2)
    boxes = clip(found["boxes"] * scale[:, None], batch["output_sizes"])
    scores = torch.where((boxes[..., 2:] - boxes[..., :2]).amin(2) > 0, found["scores"], -1)
    return found | {"boxes": boxes, "scores": scores}


def _detect(model: PaddedModel, amp: bool, batch: Batch) -> dict[str, Tensor]:
    with torch.no_grad(), autocast(batch["images"].device, amp):
        return to_output_size(model(batch), batch)


class Detector:
    """A trained model, made ready for inference."""

    def __init__(self, cfg: CfgNode, weights: Weights) -> None:
        self.cfg, self.device = cfg, torch.device(cfg.MODEL.DEVICE)
        self.preprocess = Preprocessor(test_limits(cfg), test_square(cfg))
        # Images of other sizes rarely share a batch, and a graph makes one at a time as fast.
        self.batch_size = (16 if self.device.type == "cuda" else 4) if cfg.INPUT.LETTERBOX else 1

        model = build_model(cfg)
        load_weights(model, weights, fine_tune=False)
        model.to(self.device).requires_grad_(False)
        if cfg.SPEED.FAST:
            half = cfg.TEST.AMP and has_bf16(self.device)
            fold_for_inference(model, torch.bfloat16 if half else torch.float32)
        self.model = PaddedModel(model, cfg.INPUT.FORMAT).eval()
        graphs = cfg.SPEED.CUDA_GRAPHS and self.model.fixed_shapes and has_kernels(self.device)
        self._run = Graphed(partial(_detect, self.model, cfg.TEST.AMP), self.device, graphs)

    def __call__(self, batches: Sequence[Batch], threshold: float = 0) -> list[Instances]:
        """Detections for each image of :attr:`preprocess`, in its original pixels.

        A mask model's have ``mask_probs`` (D, M, M): probabilities over each box.
        """
        results = []
        for batch in batches:
            found = self._run(batch)
            for i, (height, width) in enumerate(batch["output_sizes"].tolist()):
                keep = (found["scores"][i] >= threshold).nonzero()[:, 0]
                own = {name: value[i].index_select(0, keep) for name, value in found.items()}
                result = Instances(
                    (height, width), scores=own["scores"], pred_classes=own["classes"]
                )
                result.pred_boxes = Boxes(own["boxes"])
                if "masks" in own:
                    result.mask_probs = own["masks"]
                results.append(result)
        return results
