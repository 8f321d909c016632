"""Where the Triton kernels run, and constants that are safe to use in a captured graph."""

from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor


@cache
def has_kernels(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


@cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """A small tensor, copied to the device once: a CUDA graph cannot record that copy."""
    return torch.tensor(values, device=device)
