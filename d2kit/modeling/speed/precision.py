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


def autocast(device: torch.device, enabled: bool, float16: bool = False) -> torch.autocast:
    dtype = torch.float16 if float16 else torch.bfloat16
    # No cast is cached: a CUDA graph must record each, and one made without gradients has none.
    return torch.autocast(device.type, dtype, enabled and (float16 or has_bf16(device)), False)
