"""Compiled networks on disk. A file is named by all that it depends on, so it is never stale."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import nn

import apn_d2
import diagnet_d2
import timm_d2

from ..utils.files import atomic_write, cache_dir

_MOST_BYTES, _CHECKSUM_BYTES = 2**31, 32
_D2KIT = Path(__file__).parents[1]
_TRACED_CODE = (
    *(Path(package.__file__ or "").parent for package in (apn_d2, diagnet_d2, timm_d2)),
    *(_D2KIT / name for name in ("inference", "modeling", "ops", "rcnn")),
)


def digest_of(module: nn.Module, facts: Iterable[object]) -> str:
    """Of a module's layers and weights, and of whatever else decides what it computes."""
    digest = hashlib.sha256(repr([*facts, module, str(torch.__version__)]).encode())
    for value in module.state_dict().values():
        digest.update(value.detach().cpu().contiguous().numpy())
    return digest.hexdigest()


def file_for(module: nn.Module, facts: Iterable[object]) -> Path:
    code = hashlib.sha256()
    for file in sorted(file for folder in _TRACED_CODE for file in folder.rglob("*.py")):
        code.update(file.read_bytes())
    versions = [version(name) for name in ("detectron2", "timm")]
    return cache_dir() / "compiled" / digest_of(module, [*facts, code.digest(), versions])[:32]


def read(file: Path) -> np.ndarray | None:
    """None if the file is missing or damaged."""
    try:
        data = np.fromfile(file, np.uint8)
    except OSError:
        return None
    data, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    with suppress(OSError):
        os.utime(file)
    return data if _checksum(data) == checksum.tobytes() else None


def _checksum(data: np.ndarray) -> bytes:
    return hashlib.sha256(data.data).digest()


def store(file: Path, data: np.ndarray) -> None:
    """Those unused for longest make room. Without a writable cache, each start compiles."""
    with suppress(OSError):
        with atomic_write(file) as opened:
            opened.write(data.data)
            opened.write(_checksum(data))
        stats = {other: other.stat() for other in file.parent.iterdir() if other != file}
        total = len(data)
        for other in sorted(stats, key=lambda other: -stats[other].st_mtime):
            total += stats[other].st_size
            if total > _MOST_BYTES:
                other.unlink(missing_ok=True)
