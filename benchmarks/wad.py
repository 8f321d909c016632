"""WAD's index on generated full-size labels: labels a second, and the start once indexed.

python -m benchmarks.wad SCRATCH_FOLDER
"""

import os
import sys
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from d2kit.data.folders import Folder
from d2kit.data.formats import wad_index

_SIZE, _DISTINCT, _FRAMES, _OBJECTS = (2710, 3384), 80, 39_222, 16  # as many as WAD's mean
_indexed: dict[str, bytes] = {}
_index_frame = wad_index._index_frame


def _paths(root: Path, number: int) -> tuple[Path, Path]:
    stem = f"170908_{number // 400:04d}{number:05d}_Camera_5"
    return root / "train_color" / f"{stem}.jpg", root / "train_label" / f"{stem}_instanceIds.png"


def _write_frames(root: Path) -> None:
    rng = np.random.default_rng(0)
    image = cv2.imencode(".jpg", np.zeros((*_SIZE, 3), np.uint8))[1].tobytes()
    for number in range(_DISTINCT):
        label = np.full(_SIZE, 255, np.uint16)
        for instance in range(_OBJECTS):
            centre = int(rng.integers(3384)), int(rng.integers(1500, 2200))
            radius = int(rng.lognormal(3.7, 0.9)) + 3
            cv2.ellipse(
                label, centre, (radius, 2 * radius // 3), 0, 0, 360, (33000 + instance,), -1
            )
        _paths(root, number)[0].write_bytes(image)
        cv2.imwrite(str(_paths(root, number)[1]), label)


def _known_frame(paths: tuple[str, str]) -> bytes:
    original = os.path.realpath(paths[1])
    return _indexed.get(original) or _indexed.setdefault(original, _index_frame(paths))


def _seconds(root: Path) -> float:
    start = time.perf_counter()
    Folder(root).read()["train"].raise_errors()
    return time.perf_counter() - start


def main(root: Path) -> None:
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    for folder in _paths(root, 0):
        folder.parent.mkdir(parents=True)
    _write_frames(root)
    print(f"{_DISTINCT / _seconds(root):.1f} labels a second")

    # The full number of frames, as links. Filling their index is not what is timed.
    for number in range(_DISTINCT, _FRAMES):
        for link, target in zip(
            _paths(root, number), _paths(root, number % _DISTINCT), strict=True
        ):
            link.symlink_to(target)
    with mock.patch.object(wad_index, "_index_frame", _known_frame):
        _seconds(root)
    print(f"{_seconds(root):.1f} s to read {_FRAMES:,} indexed frames")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
