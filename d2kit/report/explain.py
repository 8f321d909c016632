"""What the necks do with an image: DiagNet's diagonal maps, and APN's weight for each stage."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from apn_d2 import APN
from apn_d2.apn import FeatureAttention
from diagnet_d2 import GraphBlock

from ..data.images import Pixels
from ..inference.detector import Detector
from ..modeling.speed.precision import autocast
from . import drawing

_SIDE = 480


def can_explain(detector: Detector) -> bool:
    return any(isinstance(m, APN | GraphBlock) for m in detector.model.modules())


def _watch(detector: Detector, image: Pixels) -> tuple[dict[nn.Module, Tensor], np.ndarray]:
    """Each graph's map and each level's gates, and the share (2,) of the input that is image."""
    seen: dict[nn.Module, Tensor] = {}

    def record(module: nn.Module, _: object, output: Tensor) -> None:
        seen[module] = (output[1].diagonal_map() if isinstance(module, GraphBlock) else output)[0]  # type: ignore[attr-defined]

    modules = [m for m in detector.model.modules() if isinstance(m, GraphBlock | FeatureAttention)]
    hooks = [module.register_forward_hook(record) for module in modules]
    (batch,) = detector.preprocess.whole([image])
    try:
        with torch.no_grad(), autocast(detector.device, detector.cfg.TEST.AMP):
            detector.model({name: value.to(detector.device) for name, value in batch.items()})
    finally:
        for hook in hooks:
            hook.remove()
    return seen, batch["image_sizes"][0].numpy() / batch["images"].shape[1:3]


def over_image(image: np.ndarray, heat: np.ndarray, share: np.ndarray) -> np.ndarray:
    """A map of the padded input, over the ``share`` (height, width) of it that is ``image``."""
    rows, columns = (
        ((np.arange(n) + 0.5) / n * part * cells).astype(int)
        for n, part, cells in zip(image.shape[:2], share, heat.shape, strict=True)
    )
    return drawing.overlay(image, heat[np.ix_(rows, columns)])


def diagonal_maps(detector: Detector, image: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The norm of ``Y`` on each level's grid, and the share that :func:`over_image` takes."""
    seen, share = _watch(detector, image)
    return [v.cpu().numpy() for m, v in seen.items() if isinstance(m, GraphBlock)], share


def stage_weights(neck: APN, gates: dict[nn.Module, Tensor]) -> np.ndarray:
    """The gain (levels, stages) of each stage's gated mix. FPN's are 1 from a level up, else 0."""
    rows = []
    for level in neck.levels:
        gain = torch.ones(len(neck.levels) * neck.channels)
        if neck.fusion:
            gain = neck.fusion[level].weight.float().norm(dim=0).cpu()
        if neck.attention:
            gain = gain * gates[neck.attention[level]].float().cpu()
        rows.append(gain.view(len(neck.levels), -1).square().mean(1).sqrt())
    return torch.stack(rows).numpy()


def explain(detector: Detector, image: Pixels) -> np.ndarray:
    """One picture of all that the model's necks did with an RGB image."""
    seen, share = _watch(detector, image)
    small = drawing.draw(image, np.zeros((0, 4)), [], [], longest=_SIDE)
    pictures, titles = [], []
    for module in detector.model.modules():
        if isinstance(module, GraphBlock):
            pictures.append(over_image(small, seen[module].cpu().numpy(), share))
            titles.append(f"diagonal map, {module.grid} x {module.grid} nodes")
        elif isinstance(module, APN):
            from . import plots  # Charts are slow to import, and most jobs draw none.

            weights = dict(
                zip(module.in_features, stage_weights(module, seen).T.tolist(), strict=True)
            )
            chart = plots.bars(module.levels, weights, "weight of the stage in the level")
            pictures += [small, np.array(Image.open(io.BytesIO(chart)).convert("RGB"))]
            titles += ["image", "APN"]
    return drawing.sheet(pictures, titles, 3)
