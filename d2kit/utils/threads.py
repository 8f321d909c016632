"""Sharing the cores: work that is done ahead, and OpenMP's idle threads."""

import ctypes
import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

_END: Any = object()
_SOFT_PAUSE = 1


def ahead[T](items: Iterable[T], count: int) -> Generator[T, None, None]:
    """The same items, of which a thread makes up to ``count`` in advance. Close it to stop that."""
    iterator, pool = iter(items), ThreadPoolExecutor(1)
    item = next(iterator, _END)  # Here, since a loader starts its workers on this thread's device.
    try:
        coming = deque(pool.submit(next, iterator, _END) for _ in range(count))
        while item is not _END:
            yield item
            item = coming.popleft().result()
            coming.append(pool.submit(next, iterator, _END))
    finally:
        pool.shutdown(cancel_futures=True)


def rest_openmp() -> None:
    """Let PyTorch's idle threads sleep until they are next needed. They would spin for 0.2 s."""
    if pause := _openmp_pause():
        pause(_SOFT_PAUSE)


@cache
def _openmp_pause() -> Any:
    return (
        getattr(ctypes.CDLL(None), "omp_pause_resource_all", None) if os.name == "posix" else None
    )
