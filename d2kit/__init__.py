"""Train, score, use and export detectors on Detectron2.

The names below load on first use, so that commands which need no PyTorch start at once.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .utils.errors import UserError

if TYPE_CHECKING:
    from .config import add_d2kit_config, get_cfg
    from .config.extensions import HOOK_REGISTRY, MAPPER_REGISTRY, register_config
    from .data.catalog import register_dataset
    from .engine.launching import train
    from .inference.predictor import Predictor

__version__ = "0.1.0"
__all__ = [
    "HOOK_REGISTRY",
    "MAPPER_REGISTRY",
    "Predictor",
    "UserError",
    "add_d2kit_config",
    "get_cfg",
    "main",
    "register_config",
    "register_dataset",
    "train",
]

_MODULES = {
    "HOOK_REGISTRY": ".config.extensions",
    "MAPPER_REGISTRY": ".config.extensions",
    "Predictor": ".inference.predictor",
    "add_d2kit_config": ".config",
    "get_cfg": ".config",
    "register_config": ".config.extensions",
    "register_dataset": ".data.catalog",
    "train": ".engine.launching",
}


def main() -> int:
    """Do what ``d2kit train`` does with this program's arguments, and return its exit status."""
    from . import cli

    return cli.main(["train", *sys.argv[1:]])


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'd2kit' has no attribute {name!r}")
    if _MODULES[name] == ".config":  # Whoever takes the keys will build the models that they name.
        import_module(".modeling.building", __name__)
    return getattr(import_module(_MODULES[name], __name__), name)
