"""bfloat16 where the hardware computes in it. A GPU without it trains in float16."""

import torch

from ...ops.batch import Batch
from ...utils.compat import cpu_has_bf16


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bf16()


def trains_in_float16(device: torch.device) -> bool:
    return device.type == "cuda" and not has_bf16(device)


def can_train_in_bf16(device: torch.device, batch: Batch) -> bool:
    # oneDNN's bfloat16 gradient of a strided convolution is wrong on a map one cell wide.
    too_narrow = device.type == "cpu" and batch["images"].shape[2] <= 64
    return has_bf16(device) and not too_narrow


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    # A CUDA graph must record every cast, so none is cached.
    return torch.autocast(device.type, torch.bfloat16, enabled and has_bf16(device), False)
