import pytest
from helpers import APN, DIAGNET, RESNET_18, train

from d2kit.data.synthetic import write_shapes


@pytest.fixture(scope="session")
def learned_data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("learned") / "shapes", 24, 6, (96, 128))


@pytest.fixture(scope="session", params=[APN, DIAGNET])
def run(request, learned_data, tmp_path_factory):
    """A run that has learned enough for its scores to tell right from wrong."""
    folder = tmp_path_factory.mktemp("run") / "run"
    opts = {
        "SOLVER__MAX_ITER": 80,
        "SOLVER__IMS_PER_BATCH": 4,
        "SOLVER__BASE_LR": 0.0015,
        "INPUT__MOSAIC": 0,
    }
    if request.param == APN:
        opts |= {"INPUT__LETTERBOX": 0, "INPUT__MIN_SIZE_TRAIN": [64], "INPUT__MIN_SIZE_TEST": 70}
        opts |= {"MODEL__ROI_BOX_HEAD__FC_DIM": 256}
    else:
        # ONNX's own nearest resize goes wrong from this first grid to its level's 12 cells.
        opts |= {"INPUT__LETTERBOX": 96, "MODEL__DIAGNET__GRIDS": [20, 5, 3]}
    assert train(request.param, learned_data, folder, **opts, **RESNET_18) == 0
    return folder
