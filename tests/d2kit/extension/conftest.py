import os
from pathlib import Path

import pytest
from zoo import write_benchmarks


@pytest.fixture(scope="session")
def _written_benchmarks(tmp_path_factory):
    return write_benchmarks(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture
def benchmarks(_written_benchmarks, isolated):
    """Generated data under Detectron2's built-in names."""
    if "DETECTRON2_DATASETS" in os.environ:
        pytest.skip("the built-in names are bound to DETECTRON2_DATASETS")
    Path("datasets").symlink_to(_written_benchmarks)
