"""WAD's 16-bit label images as instances, cached so that each is decoded once."""

import hashlib
import os
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import cv2
import msgspec
import numpy as np
from tqdm import tqdm

from ...ops import segmentations
from ...utils.files import cache_dir
from ..images import probe, usable_cores

CLASSES = {
    "car": 33,
    "motorcycle": 34,
    "bicycle": 35,
    "person": 36,
    "truck": 38,
    "bus": 39,
    "tricycle": 40,
}
IGNORED = 0  # the class id given to ignore regions
_INDEX_VERSION = 1


class Instance(msgspec.Struct, array_like=True, gc=False):
    value: int  # of its pixels
    class_id: int
    box: tuple[int, int, int, int]
    area: int
    mask: bytes


class Frame(msgspec.Struct, array_like=True, gc=False):
    image: tuple[int, int] | str  # the image's probe
    label_size: tuple[int, int] = (0, 0)
    instances: list[Instance] = []
    fault: str = ""


def instances(label: np.ndarray) -> list[Instance]:
    """The scored objects and the ignore regions of a (H, W) uint16 label."""
    height, width = label.shape
    flat = cv2.transpose(label).ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    ends, values = np.append(starts[1:], flat.size), flat[starts]
    found = []
    for value in np.unique(values).tolist():
        class_id = value // 1000
        ignored = value == 65535 or 161 <= value <= 168
        if not ignored and class_id not in CLASSES.values():
            continue
        runs = np.stack([starts[values == value], ends[values == value]], axis=1)
        # An ignore region in separate columns is several regions, so each has a tight box.
        gaps = np.flatnonzero(runs[1:, 0] // height > (runs[:-1, 1] - 1) // height + 1) + 1
        for part in np.split(runs, gaps) if ignored else [runs]:
            (x0, y0), (x1, y1) = np.divmod(part[:, 0], height), np.divmod(part[:, 1] - 1, height)
            top, bottom = (0, height - 1) if (x1 > x0).any() else (y0.min(), y1.max())
            box = (int(x0[0]), int(top), int(x1[-1]) + 1, int(bottom) + 1)
            mask = msgspec.json.encode(segmentations.from_edges(part.ravel(), height, width))
            area = int(np.diff(part).sum())
            found.append(Instance(value, IGNORED if ignored else class_id, box, area, mask))
    return found


def _index_frame(paths: tuple[str, str]) -> bytes:
    image, label_file = paths
    frame = Frame(probe(image))
    header = probe(label_file)
    label = None if isinstance(header, str) else cv2.imread(label_file, cv2.IMREAD_UNCHANGED)
    if label is None:
        frame.fault = header if isinstance(header, str) else "the label cannot be decoded"
    elif label.dtype != np.uint16 or label.ndim != 2:
        frame.fault = "a label must have one channel of 16 bits; this one was converted"
    else:
        frame.label_size, frame.instances = (label.shape[0], label.shape[1]), instances(label)
    return msgspec.msgpack.encode(frame)


def _stamp(path: str) -> str:
    try:
        stat = os.stat(path)
    except OSError:
        return "missing"
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def index(root: Path, pairs: list[tuple[str, str]]) -> list[Frame]:
    """The frame of each (image, label) pair. Only new and changed files are read."""
    name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
    cache_dir().mkdir(parents=True, exist_ok=True)
    keys = [f"{os.path.basename(b)}|{_stamp(a)}|{_stamp(b)}" for a, b in pairs]
    file = cache_dir() / f"wad-{_INDEX_VERSION}-{name}.sqlite"
    with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS frames (label PRIMARY KEY, key, frame)")
        wanted = set(keys)
        known = {k: v for k, v in db.execute("SELECT key, frame FROM frames") if k in wanted}
        stale = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}
        if stale:
            pool = ProcessPoolExecutor(min(usable_cores(), len(stale)))
            try:
                done = zip(stale, pool.map(_index_frame, stale.values()), strict=True)
                for key, frame in tqdm(done, "Indexing WAD labels", len(stale), disable=None):
                    known[key] = frame
                    row = (key.partition("|")[0], key, frame)
                    db.execute("INSERT OR REPLACE INTO frames VALUES (?, ?, ?)", row)
            finally:
                pool.shutdown(cancel_futures=True)
    decoder = msgspec.msgpack.Decoder(Frame)
    return [decoder.decode(known[key]) for key in keys]
