"""Work that goes on while its results are being used."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END: Any = object()


def ahead[T](items: Iterable[T], count: int) -> Generator[T, None, None]:
    """The same items, of which a thread makes up to ``count`` in advance. Close it to stop that."""
    iterator, pool = iter(items), ThreadPoolExecutor(1)
    try:
        coming = deque(pool.submit(next, iterator, _END) for _ in range(count))
        while (item := coming.popleft().result()) is not _END:
            coming.append(pool.submit(next, iterator, _END))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
