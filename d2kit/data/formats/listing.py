"""The files under a dataset's folder, listed once for all readers."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

from ..images import IMAGE_SUFFIXES, Probe, probe_all
from .split_names import is_split_name, split_of

DATASET_MARK = ".d2kit-dataset"  # A dataset around such a folder does not take its files.
_HEAD_BYTES = 2**16


def fold(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    if name.isascii():
        return name.lower()
    # Under an ASCII locale, the system gives a UTF-8 name as escaped bytes.
    name = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFKC", name).casefold()


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


def stem_of(file: str) -> str:
    name = name_of(file)
    return name.rpartition(".")[0] or name


def suffix_of(file: str) -> str:
    """In lower case."""
    _, dot, suffix = name_of(file).rpartition(".")
    return dot + suffix.lower() if dot else ""


def head(file: str) -> bytes:
    """The start of a file, to tell its kind by: its ASCII is legible even if it is UTF-16."""
    try:
        with open(file, "rb") as opened:
            return opened.read(_HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


class Listing:
    """Absolute paths, in order, without hidden files.

    Where ``path`` is a file, the listing holds it alone, and what a reader then includes.
    """

    def __init__(self, path: Path, depth: int = 64) -> None:
        self.given = str(path) if path.is_file() else None
        self.root = str(path.parent if self.given else path)
        self.outputs: list[str] = []  # datasets that d2kit wrote into this one
        self.unreadable: list[OSError] = []
        # A caller that decodes the images anyway puts its own here, so that none is opened twice.
        self.probe_all: Callable[[Sequence[str]], list[Probe]] = probe_all
        self._by_suffix: dict[str, dict[str, None]] = defaultdict(dict)
        self._walked: dict[str, list[str]] = {}  # each folder's files
        self.parts = cache(self._parts)
        self.place = cache(self._place)
        if self.given:
            self._by_suffix[suffix_of(self.given)][self.given] = None
            return
        self.include(self.root, depth)
        if not self.images:
            for folder in list(self.outputs):
                self.include(folder)

    def include(self, top: str, depth: int = 64) -> list[str]:
        """List a folder, which may lie elsewhere, and return its files. Links are followed once."""
        found: list[str] = []
        self.outputs = [folder for folder in self.outputs if not f"{top}/".startswith(f"{folder}/")]
        seen = set()
        for parent, folders, names in os.walk(
            top, onerror=self.unreadable.append, followlinks=True
        ):
            real = os.path.realpath(parent)
            is_output = parent != top and DATASET_MARK in names
            if is_output and parent not in self.outputs:
                self.outputs.append(parent)
            if real in seen or is_output or parent.count("/") - top.count("/") > depth:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__MACOSX")
            if parent not in self._walked:
                self._add(parent, names)
            found += self._walked[parent]
        return found

    def include_files(self, folder: str) -> None:
        if folder not in self._walked and os.path.isdir(folder):
            self._add(folder, [entry.name for entry in os.scandir(folder) if not entry.is_dir()])

    def _add(self, folder: str, names: list[str]) -> None:
        # Office's lock files start with ~$, and `d2kit check` draws into output/.
        skipped = (".", "~$", "check-") if name_of(folder) == "output" else (".", "~$")
        files = [f"{folder}/{name}" for name in sorted(names) if not name.startswith(skipped)]
        self._walked[folder] = files
        for file in files:
            self._by_suffix[suffix_of(file)][file] = None

    def of(self, *suffixes: str) -> list[str]:
        return sorted(file for suffix in suffixes for file in self._by_suffix.get(suffix, ()))

    @property
    def images(self) -> list[str]:
        return self.of(*IMAGE_SUFFIXES)

    @property
    def files(self) -> list[str]:
        return self.of(*self._by_suffix)

    @cached_property
    def surroundings(self) -> "Listing":
        """Where to look for a lost image. A given file may lie in a home folder, so not far."""
        if not self.given:
            return self
        home = Path(self.root)
        return Listing(home.parent if fold(home.name) == "annotations" else home, depth=2)

    def _parts(self, folder: str) -> tuple[str, ...]:
        """A folder's names below the root, or all of them if it lies elsewhere."""
        return tuple(filter(None, f"{folder}/".removeprefix(f"{self.root}/").split("/")))

    @cached_property
    def _wrapper(self) -> tuple[str, ...]:
        folders = {self.parts(folder_of(image)) for image in self.images}
        return tuple(os.path.commonprefix(list(folders)))  # type: ignore[arg-type]

    def _place(self, folder: str) -> tuple[str, ...]:
        """Those of a folder's names that may name its split.

        A folder that holds all images, such as ``my_test_project``, does so only by a plain name.
        """
        if not f"{folder}/".startswith(f"{self.root}/"):
            return ()
        parts = self.parts(folder)
        shared = len(os.path.commonprefix([parts, self._wrapper]))  # type: ignore[arg-type]
        if split_of(parts[shared:]):
            return parts[shared:]
        return (*filter(is_split_name, parts[:shared]), *parts[shared:])

    def split_of_folder(self, folder: str) -> str | None:
        return split_of(self.place(folder))
