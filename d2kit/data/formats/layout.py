"""What the folder layouts of all formats have in common."""

import os
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePath

from ..cleaning import RawSplit

Readers = dict[str, Callable[[], RawSplit]]

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_of(relative: PurePath) -> str | None:
    """The split that a path names, as in ``valid/x.json`` or ``instances_val2017.json``."""
    for part in reversed(relative.parts):
        for word in re.findall("[a-z]+", part.lower()):
            if word in _SPLIT_WORDS:
                return _SPLIT_WORDS[word]
    return None


def fold(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class ImageFinder:
    """Finds a recorded file name under the first of some folders that has it."""

    def __init__(self, folders: list[Path]) -> None:
        self.folders = [str(f) for f in dict.fromkeys(folders) if f.is_dir()]
        self._listing = cache(self._list)

    @staticmethod
    def _list(folder: str) -> dict[str, str]:
        return {fold(name): name for name in os.listdir(folder)} if os.path.isdir(folder) else {}

    def __call__(self, recorded: str) -> str:
        """The file's path; where it is missing, the first place that was tried."""
        recorded = recorded.replace("\\", "/")
        for folder in self.folders:
            if os.path.isfile(path := os.path.join(folder, recorded)):
                return path
        # A path from another machine: drop its leading folders, one at a time.
        *parents, name = recorded.split("/")
        for start in range(len(parents) + 1):
            for folder in self.folders:
                parent = os.path.join(folder, *parents[start:])
                if found := self._listing(parent).get(fold(name)):
                    return os.path.join(parent, found)
        return os.path.join(self.folders[0], recorded)


def stem_of(file: str) -> str:
    name = file.rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


def nearest_file(root: str, file: str, candidates: list[str]) -> str | None:
    """The candidate whose folders are most like ``file``'s. One in another split is not it."""

    def folders(path: str) -> PurePath:
        return PurePath(path[len(root) + 1 :]).parent

    own = folders(file)
    split = split_of(own)
    allowed = [c for c in candidates if not split or split_of(folders(c)) in (split, None)]
    return max(allowed, key=lambda c: len({*own.parts} & {*folders(c).parts}), default=None)
