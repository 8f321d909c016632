"""All that depends on the version of Detectron2 or PyTorch."""

import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from detectron2.layers import wrappers
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from detectron2.utils.file_io import PathManager

if hasattr(PathManager, "set_logging"):
    PathManager.set_logging(False)  # iopath 0.1.9's telemetry fails with a traceback.

if hasattr(wrappers, "check_if_dynamo_compiling"):
    # The main branch's own imports the compiler, which takes a second, in any convolution.
    wrappers.check_if_dynamo_compiling = torch.compiler.is_compiling

# Config keys of the main branch that 0.6 lacks, with the values at which 0.6 does the same.
UPSTREAM_KEYS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}
_CITYSCAPES_MODULES = (
    "helpers.labels",
    "evaluation.evalInstanceLevelSemanticLabeling",
    "evaluation.evalPixelLevelSemanticLabeling",
)


def local_path(address: str) -> str:
    """Download a file once, through Detectron2's own cache."""
    return PathManager.get_local_path(address)


@contextmanager
def for_stock_datasets() -> Iterator[None]:
    """What Detectron2's readers and evaluators, lvis and cityscapesscripts were written for.

    They use names that NumPy has dropped, also in pools of processes, which only a fork passes
    them on to. Python 3.14 no longer forks by default.
    """
    old: dict[str, Any] = {"int": int, "float": float, "bool": bool, "str": str}
    old |= {"in1d": lambda values, *rest, **options: np.isin(values, *rest, **options).ravel()}
    missing = {name: value for name, value in old.items() if name not in vars(np)}
    vars(np).update(missing)
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        for name in missing:
            delattr(np, name)


def alias_cityscapes_scripts() -> None:
    """Detectron2's main branch imports them by a name that exists only inside its makers' tree."""
    inner = "deeplearning.projects.cityscapesApi"
    if "deeplearning" in sys.modules or find_spec("deeplearning"):
        return
    for name in _CITYSCAPES_MODULES:
        import_module(f"cityscapesscripts.{name}")
    own = {name: m for name, m in sys.modules.items() if name.startswith("cityscapesscripts")}
    sys.modules.update({f"{inner}.{name}": module for name, module in own.items()})
    for name in (inner, "deeplearning.projects", "deeplearning"):
        sys.modules[name] = ModuleType(name)
    for name in (f"{inner}.cityscapesscripts", inner, "deeplearning.projects"):
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, sys.modules[name])


@contextmanager
def cityscapes_without_dumps() -> Iterator[None]:
    """Its scoring writes matches.json to the current folder, and under NumPy 2 fails at that."""
    scoring: Any = import_module("cityscapesscripts.evaluation.evalInstanceLevelSemanticLabeling")
    dump, scoring.writeDict2JSON = scoring.writeDict2JSON, lambda *_: None
    try:
        yield
    finally:
        scoring.writeDict2JSON = dump


def take_pictures(storage: EventStorage) -> tuple[list[tuple], list[dict[str, Any]]]:
    """The images and histograms that were put into storage. They have no public name."""
    taken = storage._vis_data, storage._histograms
    storage.clear_images()
    storage.clear_histograms()
    return taken


def configure_compiler() -> None:
    """PyTorch has no public name for the last two of these."""
    torch.compiler.config.recompile_limit = 64
    torch._dynamo.config.optimize_ddp = False
    torch.fx.experimental._config.use_duck_shape = False


def cpu_has_bf16() -> bool:
    """PyTorch 2.10 has no public name for this."""
    return torch.cpu._is_avx512_bf16_supported()


def create_local_group(processes_per_machine: int) -> None:
    """Tell Detectron2 which ranks share a machine, as its own launcher would have."""
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(processes_per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes_per_machine)
