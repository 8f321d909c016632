"""Reading and writing video through OpenCV, which reports few of its failures."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from ..utils.files import valid_text

_DEFAULT_RATE = 25


@contextmanager
def _linked(path: str | Path, suffix: str) -> Iterator[str]:
    """Another name for a file. OpenCV takes only UTF-8 names, and picks a format by the suffix."""
    with TemporaryDirectory() as folder:
        link = os.path.join(folder, f"video{suffix}")
        os.symlink(os.path.abspath(path), link)
        yield link


class VideoReader(ExitStack):
    """Iterates over RGB frames. A file that is not a video has none."""

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        link = self.enter_context(_linked(path, valid_text(Path(path).suffix)))
        self._capture = cv2.VideoCapture(link)
        self.callback(self._capture.release)
        # Some containers only estimate their length, and some give none.
        self.listed_frames = int(max(self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0))
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or _DEFAULT_RATE

    def __iter__(self) -> Iterator[np.ndarray]:
        while (frame := self._capture.read()[1]) is not None:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


class VideoWriter(ExitStack):
    """Writes RGB frames to a file, as MP4 whatever its name."""

    def __init__(self, path: Path, rate: float) -> None:
        super().__init__()
        self.path, self._rate, self.frames = path, rate, 0
        self._link = self.enter_context(_linked(path, ".mp4"))
        self._writer: cv2.VideoWriter | None = None

    def write(self, frame: np.ndarray) -> None:
        if self._writer is None:
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            self._writer = cv2.VideoWriter(self._link, codec, self._rate, size)
            self.callback(self._writer.release)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self.frames += 1

    def finish(self) -> bool:
        """Close the file, and return whether it opens again and lists every frame."""
        if self._writer is None:
            return False
        self._writer.release()
        with VideoReader(self._link) as written:
            return written.listed_frames == self.frames
