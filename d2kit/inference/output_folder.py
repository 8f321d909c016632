"""The folder that `d2kit predict` writes to, in which it replaces only its own files.

A hidden list holds the name and the digest of each file written, so a file that has been edited or
put in the place of one of them counts as the user's.
"""

import hashlib
import io
import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image

from ..data.images import list_files
from ..utils.errors import UserError
from ..utils.files import has_mark, locked, temporary_beside, write_text

PREDICTIONS = "predictions.json"
_LIST = ".d2kit-predictions"
_LIST_HEADER = '{"format_version": 1}'


class OutputFolder:
    """Names are relative to the folder. Write only while it is :meth:`claimed`."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise UserError(f"{path}: is a file. Give --output a folder.")
        self.path = path
        self._digests = self._read_list()
        self._appending = threading.Lock()

    def wrote(self, file: Path) -> bool:
        """Whether ``file`` is still as `d2kit predict` wrote it here."""
        name = os.path.relpath(file, self.path)
        return name in self._digests and file.is_file() and _digest(file) in self._digests[name]

    @contextmanager
    def claimed(self, names: Iterable[str], inputs: Iterable[str]) -> Iterator[None]:
        """Hold the folder, unless writing ``names`` would replace an input or a user's file."""
        busy = "another job is writing to this folder. Wait for it, or choose another --output."
        with locked(self.path, busy):
            self._digests = self._read_list()
            real_inputs = set(map(os.path.realpath, inputs))
            for name in names:
                self._check_free(self.path / name, real_inputs)
            self._write_list()
            yield

    def _check_free(self, target: Path, real_inputs: set[str]) -> None:
        if not os.path.lexists(target):
            return
        if os.path.realpath(target) in real_inputs:
            raise UserError(
                f"{target}: would be overwritten, and is an input. Choose another --output folder."
            )
        if not self.wrote(target):
            raise UserError(
                f"{target}: would be overwritten, and `d2kit predict` did not write it as it is. "
                "Move it away, or choose another --output folder."
            )

    def write(self, name: str, content: bytes) -> None:
        with temporary_beside(self.path / name) as temporary:
            temporary.write_bytes(content)
            self.move_in(temporary, name)

    def move_in(self, temporary: Path, name: str) -> None:
        """Make a finished file the folder's ``name``."""
        self._check_free(self.path / name, set())  # A file may have come since the claim.
        digest = _digest(temporary)
        # It is listed first, so that a job killed here leaves no file that the next one refuses.
        with self._appending, open(self.path / _LIST, "a") as file:
            print(json.dumps([name, digest]), file=file)
            self._digests[name].add(digest)
        temporary.replace(self.path / name)

    def remove(self, name: str) -> None:
        if self.wrote(self.path / name):
            (self.path / name).unlink()

    def _read_list(self) -> defaultdict[str, set[str]]:
        file, digests = self.path / _LIST, defaultdict(set)
        if not file.is_file() or not file.stat().st_size:
            for found in _unlisted_outputs(self.path):
                digests[os.path.relpath(found, self.path)].add(_digest(found))
            return digests
        header, *lines = file.read_bytes().splitlines()
        if header != _LIST_HEADER.encode():
            raise UserError(
                f"{file}: is damaged, or was written by a newer d2kit. Choose another --output."
            )
        for line in lines:
            with suppress(ValueError):  # A full disk may have cut the line short.
                name, digest = json.loads(line)
                digests[name].add(digest)
        return digests

    def _write_list(self) -> None:
        lines = [_LIST_HEADER]
        for name, digests in self._digests.items():
            if (self.path / name).exists():
                lines += [json.dumps([name, digest]) for digest in sorted(digests)]
        write_text(self.path / _LIST, "\n".join(lines) + "\n")


def _digest(file: Path) -> str:
    with open(file, "rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _unlisted_outputs(folder: Path) -> list[Path]:
    """What d2kit 0.1 wrote, told by its encoding. It left an empty list beside any pictures."""
    found = []
    predictions = folder / PREDICTIONS
    entry = rb'\[\]\n$|\[\n\{"image_id":.*,"category_name":.*,"file_name":'
    if predictions.is_file() and re.match(entry, _start(predictions, 2**20)):
        found.append(predictions)
    if (folder / _LIST).is_file():
        Image.new("RGB", (1, 1)).save(sample := io.BytesIO(), "JPEG", quality=88)
        header = sample.getvalue().partition(b"\xff\xc0")[0]  # all that comes before the size
        pictures = list_files(folder, frozenset({".jpg"}))
        found += [file for file in pictures if _start(file, len(header)) == header]
        videos = list_files(folder, frozenset({".mp4"}))
        found += [file for file in videos if has_mark(file, b"Lavf") and has_mark(file, b"mp4v")]
    return found


def _start(file: Path, size: int) -> bytes:
    if not file.is_file():
        return b""
    with open(file, "rb") as opened:
        return opened.read(size)
