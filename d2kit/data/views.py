"""The size that a model sees an image at, for training, scoring and prediction alike."""

import math

import numpy as np
import torch
from detectron2.config import CfgNode
from torch.nn import functional as F


def test_square(cfg: CfgNode) -> int:
    """The side of the letterbox in testing; 0 if there is none."""
    return round_up(math.ceil(cfg.INPUT.LETTERBOX * (cfg.INPUT.TEST_ZOOM or 1)), 32)


def test_limits(cfg: CfgNode) -> tuple[int, int]:
    """The largest short side and the largest long side of a test image; 0 keeps its size."""
    if side := test_square(cfg):
        return side, side
    return cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST


def fitted_size(height: int, width: int, short: float, long: float) -> tuple[int, int]:
    """Height and width under Detectron2's ``ResizeShortestEdge(short, long)``."""
    scale = min(short / min(height, width), long / max(height, width)) if short else 1
    return max(int(height * scale + 0.5), 1), max(int(width * scale + 0.5), 1)


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Pillow's bilinear resize of (H, W, 3) uint8, to within 1, in PyTorch's faster kernel."""
    if image.shape[:2] == size:
        return image
    pixels = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
    return pixels.permute(0, 2, 3, 1)[0].numpy()


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
