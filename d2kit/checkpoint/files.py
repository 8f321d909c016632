"""Checkpoint files: written with a version, and read without running code."""

from pathlib import Path
from typing import IO, Any
from zipfile import is_zipfile

import torch

from ..utils.errors import UserError
from ..utils.pickles import explained, read_arrays

FORMAT_VERSION = 1


def write_checkpoint(checkpoint: dict[str, Any], file: IO[bytes]) -> None:
    torch.save({"format_version": FORMAT_VERSION, **checkpoint}, file)


def read_checkpoint(path: Path, mapped: bool = False) -> dict[str, Any]:
    """The contents of a .pth or .pkl file, which may be only tensors, arrays and plain values.

    Args:
        mapped: read each tensor of a .pth only when it is used. The file must not change meanwhile.
    """
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint")
    if path.suffix == ".pkl":
        data = read_arrays(path, "a checkpoint")
    else:
        with explained(path, "a checkpoint"):
            data = torch.load(path, "cpu", weights_only=True, mmap=mapped and is_zipfile(path))
    if not isinstance(data, dict):
        raise UserError(f"{path}: is not a checkpoint")
    if data.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(
            f"{path}: has format {data['format_version']}, and this d2kit reads up to "
            f"{FORMAT_VERSION}. Upgrade d2kit."
        )
    return data
