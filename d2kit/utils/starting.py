"""A quick start for a command that never compiles. Imports are most of its first seconds."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

_COMPILER_UTILS = "torch._dynamo.utils"
# The collector passes over all modules' objects many times, unless it waits for this many more.
_OBJECTS_BEFORE_COLLECTING = 100_000


@contextmanager
def without_the_compiler() -> Iterator[None]:
    """Keep torchvision and timm from importing PyTorch's compiler, if nothing has yet."""
    if "torch" in sys.modules:
        yield
        return
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    compiler: Any = import_module("torch.compiler")
    _import_torchvision()
    disable, compiler.disable = compiler.disable, _unchanged
    try:
        yield
    finally:
        compiler.disable = disable
        if "triton" not in sys.modules:  # It lists at length whatever is left of it.
            gc.freeze()  # This spares the last pass, as the process ends.
        gc.set_threshold(*thresholds)


def _unchanged(function: Callable | None = None, *_: Any, **__: Any) -> Callable:
    """As a decorator, with or without arguments."""
    return _unchanged if function is None else function


def _import_torchvision() -> None:
    """It needs one function of the compiler, and only to compile."""

    def is_compile_supported(device_type: str) -> bool:
        return import_module(_COMPILER_UTILS).is_compile_supported(device_type)

    stand_in: Any = ModuleType(_COMPILER_UTILS)
    stand_in.is_compile_supported = is_compile_supported
    sys.modules[_COMPILER_UTILS] = stand_in
    try:
        with suppress(ImportError):  # A version that needs more is imported as usual, later.
            import_module("torchvision")
    finally:
        del sys.modules[_COMPILER_UTILS]
