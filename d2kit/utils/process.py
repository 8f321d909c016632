"""Settings of the whole process. Only d2kit's own processes take them, never a host program."""

import ctypes
import logging
import platform
import warnings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    keep_freed_memory()
    ignore_dependency_warnings()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    logging.getLogger("torch.utils._sympy.interp").setLevel(logging.ERROR)


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor, which the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)


def ignore_dependency_warnings() -> None:
    """Silence what users cannot act on. In a host, call it under ``warnings.catch_warnings``."""
    warnings.filterwarnings("ignore", "torch.meshgrid")
    warnings.filterwarnings("ignore", "`torch.jit.script")  # as Detectron2 is imported
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    modules = r"(detectron2|fvcore|pycocotools|PIL|torch\._inductor)\b"
    warnings.filterwarnings("ignore", module=modules)
