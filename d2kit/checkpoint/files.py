"""Checkpoint files: written with a version, and read without running code."""

import pickle
import re
from pathlib import Path
from typing import IO, Any

import torch

from ..utils.errors import UserError

FORMAT_VERSION = 1
_ARRAY_GLOBALS = {
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}


def write_checkpoint(checkpoint: dict[str, Any], file: IO[bytes]) -> None:
    torch.save({"format_version": FORMAT_VERSION, **checkpoint}, file)


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents of a .pth or .pkl file, which may be only tensors, arrays and plain values."""
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint")
    try:
        if path.suffix == ".pkl":
            with open(path, "rb") as file:
                data = _ArrayUnpickler(file, encoding="latin1").load()
        else:
            data = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        named = re.search(r"(?:GLOBAL|refers to) (\S+)", str(error))
        cause = f"would run code ({named[1]})" if named else "is damaged, or not a checkpoint"
        raise UserError(f"{path}: {cause}. Only tensors and plain values are loaded.") from None
    if not isinstance(data, dict):
        raise UserError(f"{path}: is not a checkpoint")
    if data.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(
            f"{path}: has format {data['format_version']}, and this d2kit reads up to "
            f"{FORMAT_VERSION}. Upgrade d2kit."
        )
    return data
