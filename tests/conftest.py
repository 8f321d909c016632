import os
import tarfile
from pathlib import Path

import pytest
import timm
import torch
from matplotlib.figure import Figure
from PIL import Image

from d2kit.data.synthetic import write_shapes
from d2kit.ops.dispatch import has_kernels, why_kernels_are_off
from d2kit.utils.process import ignore_dependency_warnings

SHARED = Path(__file__).parents[2] / "shared" / "data"

ignore_dependency_warnings()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests import ONNX Runtime themselves.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def blank_charts(request, monkeypatch):
    """Rendering a report's charts takes longer than a tiny run. Those who test them render them."""
    if not request.node.get_closest_marker("charts"):
        blank = Image.new("1", (1, 1))
        monkeypatch.setattr(Figure, "savefig", lambda _, file, format: blank.save(file, format))


@pytest.fixture
def seeded_timm(monkeypatch):
    """timm's pretrained weights are seeded random ones, so that nothing is downloaded."""
    create = timm.create_model

    def create_offline(name, pretrained=False, **options):
        if not pretrained:
            return create(name, **options)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", create_offline)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("real")

    def unpack(name):
        archive = SHARED / f"{name}.tar.gz"
        if not archive.exists():
            pytest.skip(f"needs the real dataset {archive}")
        if not (root / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(root, filter="data")
        return root / name

    return unpack


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", 12, 5, (96, 128))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """On a GPU, the operations under test run as Triton kernels, unless those are switched off."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        gpu = torch.device("cuda")
        # Otherwise a GPU that fails to build kernels would pass their tests on library code.
        assert has_kernels(gpu) or why_kernels_are_off(gpu), "kernels cannot be built"
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(request.param)
