"""Pickles of arrays and plain values, read without running code."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError

_ARRAY_GLOBALS = {
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def read_arrays(path: Path, kind: str = "a file of arrays") -> Any:
    with open(path, "rb") as file, explained(path, kind):
        return _ArrayUnpickler(file, encoding="latin1").load()


@contextmanager
def explained(path: Path, kind: str) -> Iterator[None]:
    """Say why a pickle, NumPy's or PyTorch's, was not read."""
    try:
        yield
    except Exception as error:  # A damaged pickle can raise anything.
        named = re.search(r"(?:GLOBAL|refers to) (\S+)", str(error))
        cause = f"would run code ({named[1]})" if named else f"is damaged, or not {kind}"
        raise UserError(f"{path}: {cause}. Only tensors and plain values are loaded.") from None
