"""WAD's 16-bit label images as instances, cached so that each is decoded once."""

from pathlib import Path

import cv2
import msgspec
import numpy as np

from ..file_cache import Job, cached
from ..images import probe
from . import label_runs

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
    found = []
    for value, runs in label_runs.runs_by_value(label):
        class_id = value // 1000
        ignored = value == 65535 or 161 <= value <= 168
        if not ignored and class_id not in CLASSES.values():
            continue
        # An ignore region in separate columns is several regions, so each has a tight box.
        gaps = np.flatnonzero(np.diff(runs[:, 0] // height) > 1) + 1
        for part in np.split(runs, gaps) if ignored else [runs]:
            box, area, mask = label_runs.measure(part, height, width)
            found.append(Instance(value, IGNORED if ignored else class_id, box, area, mask))
    return found


def _index_frame(paths: Job) -> bytes:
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


def index(root: Path, pairs: list[tuple[str, str]]) -> list[Frame]:
    """The frame of each (image, label) pair. Only new and changed files are read."""
    decoder = msgspec.msgpack.Decoder(Frame)
    return list(map(decoder.decode, cached("wad-2", root, pairs, _index_frame, "Indexing labels")))
