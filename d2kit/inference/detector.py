"""The one path from images to detections, for scoring and prediction alike."""

from collections.abc import Sequence
from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from torch import Tensor

from diagnet_d2.padded import to_instances

from ..checkpoint.loading import load_weights
from ..checkpoint.weights import Weights
from ..data.views import Preprocessor, to_output_size
from ..modeling.building import build_model
from ..modeling.interface import PaddedModel
from ..modeling.speed.folding import fold_for_inference
from ..modeling.speed.graphs import Graphed
from ..modeling.speed.precision import autocast, has_bf16
from ..ops.batch import Batch
from ..ops.dispatch import has_kernels


def _detect(model: PaddedModel, amp: bool, batch: Batch) -> dict[str, Tensor]:
    with torch.no_grad(), autocast(batch["images"].device, amp):
        return to_output_size(model.detect(batch), batch)


class Detector:
    """A trained model, made ready for inference."""

    def __init__(self, cfg: CfgNode, weights: Weights) -> None:
        self.cfg, self.device = cfg, torch.device(cfg.MODEL.DEVICE)
        self.preprocess = Preprocessor.from_config(cfg)
        # Images of other sizes rarely share a batch, and a graph makes one at a time as fast.
        self.batch_size = (16 if self.device.type == "cuda" else 4) if cfg.INPUT.LETTERBOX else 1

        model = build_model(cfg)
        load_weights(model, weights, fine_tune=False)
        model.to(self.device).requires_grad_(False)
        if cfg.SPEED.FAST:
            half = cfg.TEST.AMP and has_bf16(self.device)
            fold_for_inference(model, torch.bfloat16 if half else torch.float32)
        self.model = model.eval()
        graphs = cfg.SPEED.CUDA_GRAPHS and self.model.fixed_shapes and has_kernels(self.device)
        self._run = Graphed(partial(_detect, self.model, cfg.TEST.AMP), self.device, graphs)

    def __call__(self, batches: Sequence[Batch], threshold: float = 0) -> list[Instances]:
        """Detections for each image of :attr:`preprocess`, in its original pixels.

        A mask model's have ``mask_probs`` (D, M, M): probabilities over each box.
        """
        results = []
        for batch in batches:
            results += to_instances(self._run(batch), batch["output_sizes"].tolist(), threshold)
        for result in results:
            if result.has("pred_masks"):
                result.mask_probs = result.pred_masks[:, 0]
                result.remove("pred_masks")
        return results
