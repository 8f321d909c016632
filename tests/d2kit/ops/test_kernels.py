"""The Triton kernels without a GPU: run by Triton's interpreter, and compiled for real GPUs."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import triton
from detectron2.modeling.matcher import Matcher
from triton.backends.compiler import GPUTarget

from d2kit.ops import boxes, kernels, pyramid
from diagnet_d2.selection import nms_candidates

# What a block may use on every GPU of the family: sm_86 and sm_89 have less than sm_80.
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}


def test_the_kernels_agree_with_their_references_under_the_interpreter():
    """In a process of its own, since Triton reads the variable when it is imported."""
    tests = Path(__file__).with_name("test_ops.py")
    command = [sys.executable, "-m", "pytest", "-q", tests, "-m", "kernel", "-k", "not cuda"]
    done = subprocess.run(
        command, env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def gpu(request, tmp_path, monkeypatch):
    """Turns each launch into a compilation, so the operations choose signatures and constants."""
    architecture, compiled = request.param, []
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{architecture}",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )

    def compile_only(run, *args, grid, warmup, **options):
        compiled.append(run(*args, grid=grid, warmup=True, **options))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    for kernel in (kernels.probe, kernels.nms, kernels.match, kernels.roi_align):
        monkeypatch.setattr(kernel, "run", partial(compile_only, kernel.run))
    for module in (boxes, pyramid):
        monkeypatch.setattr(module, "has_kernels", lambda device: True)
    return SimpleNamespace(architecture=architecture, compiled=compiled)


def assert_compiled(gpu, launches):
    assert len(gpu.compiled) == launches
    for kernel in gpu.compiled:
        assert f".target sm_{gpu.architecture}" in kernel.asm["ptx"]
        assert kernel.asm["cubin"].startswith(b"\x7fELF")
        assert kernel.metadata.shared <= SHARED_MEMORY[gpu.architecture]


def test_the_probe_compiles(gpu):
    kernels.probe[(1,)](torch.zeros(1, dtype=torch.int32))
    assert_compiled(gpu, 1)


@pytest.mark.parametrize(
    ("count", "limit", "group_type"),
    [(2000, 1000, torch.int32), (400, 150, torch.int32), (nms_candidates(100), 100, torch.int64)],
    ids=["proposals", "quick proposals", "detections"],
)
def test_nms_compiles(gpu, count, limit, group_type):
    groups = torch.zeros(2, count, dtype=group_type)
    boxes.nms(torch.zeros(2, count, 4), groups, groups == 0, 0.7, limit)
    assert_compiled(gpu, 1)


def test_both_passes_of_match_compile(gpu):
    anchors, objects = torch.zeros(1, 5000, 4), torch.zeros(2, 8, 4)
    boxes.match(anchors, objects, torch.tensor([8, 3]), Matcher([0.3, 0.7], [0, -1, 1], True))
    assert_compiled(gpu, 2)
    assert not any("fma.rn.f32" in kernel.asm["ptx"] for kernel in gpu.compiled)


@pytest.mark.parametrize("size", [3, 7, 14], ids=["rpn", "box head", "mask head"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_pooling_and_its_gradient_compile(gpu, size, dtype):
    features = {"p2": torch.zeros(1, 256, 8, 8, dtype=dtype, requires_grad=True)}
    zero = torch.zeros(1, dtype=torch.int64)
    pyramid.Pyramid(features).pool(["p2"], torch.zeros(1, 4), zero, zero, size).sum().backward()
    assert_compiled(gpu, 2)
