"""has_kernels on a pretended GPU. Triton's compiler and the C compiler are the real ones."""

import logging
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia

from d2kit.ops import dispatch, kernels

GPU = torch.device("cuda", 0)


class Driver:
    """Builds and loads each kernel's launcher. In place of a launch, it writes ``result``."""

    def __init__(self):
        self.result, self.launches = 1, 0
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": 1024},
            load_binary=lambda *args: ("module", "function", 0, 0, 1024),
        )

    def get_current_device(self):
        return "pretended"

    def get_current_stream(self, device):
        return None

    def get_current_target(self):
        return GPUTarget("cuda", 80, 32)

    def launcher_cls(self, source, metadata):
        flags = sys.getdlopenflags()
        sys.setdlopenflags(os.RTLD_LAZY)  # The stand-in for libcuda has no functions.
        try:
            nvidia.CudaLauncher(source, metadata)
        finally:
            sys.setdlopenflags(flags)
        return self.launch

    def launch(self, *args):
        self.launches += 1
        args[-1].fill_(self.result)


def forget():
    """As in a new process: only what is on disk remains."""
    dispatch._gpu_has_kernels.cache_clear()
    kernels.probe.device_caches.clear()


@pytest.fixture
def driver(tmp_path, monkeypatch):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    if not hasattr(nvidia, "make_launcher"):
        pytest.skip(
            "the pretended driver is for Triton 3.6, which builds a launcher for each kernel"
        )
    # Its name is its path, so that it is never taken for a real libcuda.
    stand_in = tmp_path / "libcuda.so.1"
    command = ["gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{stand_in}", "-o", stand_in]
    subprocess.run(command, check=True)
    monkeypatch.setattr(nvidia, "library_dirs", lambda: [str(tmp_path)])
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.delenv("D2KIT_KERNELS", raising=False)
    monkeypatch.delenv("CC", raising=False)

    driver, zeros = Driver(), torch.zeros
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(torch, "zeros", lambda *size, dtype, device: zeros(*size, dtype=dtype))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    forget()
    yield driver
    forget()


@pytest.fixture
def log(monkeypatch):
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.extend(record.getMessage().splitlines())
    monkeypatch.setattr(dispatch.logger, "handlers", [handler])
    monkeypatch.setattr(dispatch.logger, "propagate", False)
    return lines


def assert_off(log, reason):
    assert not dispatch.has_kernels(GPU)
    assert not dispatch.has_kernels(torch.device("cuda"))
    (line,) = log
    assert reason in line


def test_the_cpu_has_none_and_says_nothing(log):
    assert not dispatch.has_kernels(torch.device("cpu"))
    assert log == []


def test_a_kernel_is_tried_once(driver, log, tmp_path):
    assert dispatch.has_kernels(GPU) and dispatch.has_kernels(torch.device("cuda"))
    assert driver.launches == 1 and log == []
    assert triton.knobs.cache.dir == str(tmp_path / "triton")


def test_the_off_switch(driver, log, monkeypatch):
    monkeypatch.setenv("D2KIT_KERNELS", "0")
    assert_off(log, "D2KIT_KERNELS is 0")
    assert driver.launches == 0


def test_an_old_gpu(driver, log, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert_off(log, "this GPU has 7.5")


def test_no_triton(driver, log, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert_off(log, "ModuleNotFoundError: import of triton")


def test_no_compiler_although_an_earlier_process_had_one(driver, log, monkeypatch):
    assert dispatch.has_kernels(GPU)
    forget()
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert_off(log, "Failed to find C compiler")


def test_no_cuda_header(driver, log, monkeypatch, capfd):
    make_launcher = nvidia.make_launcher
    # Asking for it under another name also hides any cuda.h that the system has.
    monkeypatch.setattr(
        nvidia, "make_launcher", lambda *args: make_launcher(*args).replace("cuda.h", "no/cuda.h")
    )
    assert_off(log, "cuda.h: No such file")
    os.write(2, b"afterwards")
    assert capfd.readouterr().err == "afterwards"


def test_a_kernel_that_does_nothing(driver, log):
    driver.result = 0
    assert_off(log, "wrote nothing")
