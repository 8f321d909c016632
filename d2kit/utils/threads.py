"""Work that goes on while its results are being used."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END: Any = object()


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
