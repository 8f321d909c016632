"""Train, score, use and export detectors on Detectron2.

The names below load on first use, so that commands which need no PyTorch start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .utils.errors import UserError

if TYPE_CHECKING:
    from .config import add_d2kit_config, get_cfg
    from .data.catalog import register_dataset
    from .engine.launching import train
    from .inference.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["Predictor", "UserError", "add_d2kit_config", "get_cfg", "register_dataset", "train"]

_MODULES = {
    "Predictor": ".inference.predictor",
    "add_d2kit_config": ".config",
    "get_cfg": ".config",
    "register_dataset": ".data.catalog",
    "train": ".engine.launching",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'd2kit' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
