"""Results that take a file's decoding to get, kept on disk until the file changes."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import batched
from pathlib import Path

from tqdm import tqdm

from ..utils.files import cache_dir
from .images import process_pool, usable_cores

Job = tuple[str, ...]  # the files that one result depends on; the last names it

_JOBS_A_COMMIT = 256
_SECONDS_ALONE = 0.3  # Work that is done by then does not repay starting processes.


def cached(
    kind: str, root: Path, jobs: Sequence[Job], work: Callable[[Job], bytes], title: str
) -> list[bytes]:
    """``work(job)`` for each job. Only new and changed files are read, on all cores.

    Args:
        kind: names the work and its version.
        root: the dataset's folder, which has a cache of its own.
        title: of the progress bar.
    """
    keys = [_bytes("|".join([job[-1], *map(_stamp, job)])) for job in jobs]
    with closing(_connect(kind, root)) as db:
        wanted = set(keys)
        known = {k: v for k, v in db.execute("SELECT key, result FROM results") if k in wanted}
        stale = {key: job for key, job in zip(keys, jobs, strict=True) if key not in known}
        done = zip(stale.items(), _run(work, list(stale.values())), strict=True)
        progress = tqdm(done, title, len(stale), disable=None, delay=2, leave=False)
        for batch in batched(progress, _JOBS_A_COMMIT):
            rows = [(_bytes(job[-1]), key, result) for (key, job), result in batch]
            known.update(row[1:] for row in rows)
            with db:
                db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)
    return [known[key] for key in keys]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _connect(kind: str, root: Path) -> sqlite3.Connection:
    name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
    table = "CREATE TABLE IF NOT EXISTS results (file PRIMARY KEY, key, result)"
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(cache_dir() / f"{kind}-{name}.sqlite", timeout=600)
        db.execute("PRAGMA synchronous = OFF")
        db.execute(table)
    except (OSError, sqlite3.DatabaseError):
        # A container's home is often read-only. The work is then done each time.
        db = sqlite3.connect(":memory:")
        db.execute(table)
    return db


def _stamp(path: str) -> str:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return "missing"
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def _run(work: Callable[[Job], bytes], jobs: list[Job]) -> Iterator[bytes]:
    start, done, workers = time.monotonic(), 0, min(usable_cores(), 16)
    while done < len(jobs) and (workers == 1 or time.monotonic() - start < _SECONDS_ALONE):
        yield work(jobs[done])
        done += 1
    if done == len(jobs):
        return
    pool = process_pool(min(workers, len(jobs) - done))
    try:
        yield from pool.map(work, jobs[done:], chunksize=max(done // 4, 1))
    finally:
        pool.shutdown(cancel_futures=True)
