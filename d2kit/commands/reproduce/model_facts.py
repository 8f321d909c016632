"""What a table says of a model without training it."""

import statistics
import time
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import FPN

from ...config.validation import choose_device
from ...modeling.building import build_model
from ...modeling.speed.precision import autocast

LATENCY_SIZE = 512


def million_parameters(cfg: CfgNode) -> float:
    """Frozen layers count. Frozen norms are buffers, and do not."""
    with torch.device("meta"):
        return sum(p.numel() for p in build_model(cfg).parameters()) / 1e6


def neck_latency(cfg: CfgNode, device_name: str) -> float | None:
    """Median milliseconds of an FPN or APN alone on one image, with neither compiler nor graph."""
    device = torch.device(choose_device(device_name))
    neck: Any = build_model(cfg).network.backbone
    if not isinstance(neck, FPN):
        return None
    image = torch.randn(1, LATENCY_SIZE, LATENCY_SIZE, 3, device=device).permute(0, 3, 1, 2)
    times = []
    with torch.no_grad(), autocast(device, cfg.TEST.AMP):
        stages = neck.to(device).eval().bottom_up(image)
        neck.bottom_up.forward = lambda _: stages
        for _ in range(50 if device.type == "cuda" else 7):
            start = time.perf_counter()
            next(iter(neck(image).values()))[0, 0, 0, 0].item()  # waits for the device
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
