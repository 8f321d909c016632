"""Where the Triton kernels run, and constants that are safe to use in a captured graph."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import torch
from torch import Tensor

logger = logging.getLogger(__name__)


def has_kernels(device: torch.device) -> bool:
    """Whether operations on ``device`` run as Triton kernels.

    The first call for a GPU tries a kernel there, so it cannot be part of a CUDA graph.
    """
    if device.type != "cuda":
        return False
    return _gpu_has_kernels(torch.cuda.current_device() if device.index is None else device.index)


@cache
def _gpu_has_kernels(index: int) -> bool:
    device = torch.device("cuda", index)
    reason = why_kernels_are_off(device) or why_kernels_fail(device)
    if reason:
        logger.warning(f"Running slower library code in place of Triton kernels: {reason}")
    return reason is None


def why_kernels_are_off(device: torch.device) -> str | None:
    """The reason not to try kernels on this GPU at all, if there is one."""
    switch = os.environ.get("D2KIT_KERNELS", "")
    if switch.lower() in ("0", "off", "false", "no"):
        return f"D2KIT_KERNELS is {switch}"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"they need compute capability 8.0, and this GPU has {major}.{minor}"
    return None


def why_kernels_fail(device: torch.device) -> str | None:
    """Build and run a kernel on this GPU. If that fails, say why in one line."""
    with TemporaryFile("w+", errors="replace") as printed:
        try:
            with _standard_error_to(printed):
                _try_a_kernel(device)
        except CalledProcessError as error:
            printed.seek(0)
            return f"{error.cmd[0]} failed: {_first_error(printed.read()) or error}"
        except Exception as error:  # Triton fails with many types, AssertionError among them.
            return " ".join(f"{type(error).__name__}: {error}".split())
        printed.seek(0)
        sys.stderr.write(printed.read())
    return None


def _try_a_kernel(device: torch.device) -> None:
    import triton

    from . import kernels

    # Triton builds its driver module on first use. That one may come from the cache.
    triton.runtime.driver.active.get_current_target()
    # A cached kernel would run even where no new one can be built, so this one gets an empty cache.
    settings = triton.knobs.cache
    os.makedirs(settings.dir, exist_ok=True)
    with (
        TemporaryDirectory(dir=settings.dir, ignore_cleanup_errors=True) as empty,
        settings.scope(),
        torch.cuda.device(device),
    ):
        settings.dir = empty
        flag = torch.zeros(1, dtype=torch.int32, device=device)
        kernels.probe[(1,)](flag)
        if flag.item() != 1:
            raise RuntimeError("a trial kernel ran, but wrote nothing")


@contextmanager
def _standard_error_to(file: IO[str]) -> Iterator[None]:
    """Catch what child processes print: Triton's exception lacks the C compiler's message."""
    original = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _first_error(output: str) -> str:
    for line in output.splitlines():
        if "error" in line or "cannot" in line:
            return line.strip()
    return " ".join(output.split())


@cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """A small tensor, copied to the device once: a CUDA graph cannot record that copy."""
    return torch.tensor(values, device=device)
