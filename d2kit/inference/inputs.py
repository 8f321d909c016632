"""From the paths that a user gives to files, each with an id and an output name of its own."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.images import IMAGE_SUFFIXES, list_files

# Marks a folder whose pictures are predictions, which a later call may replace.
MARKER = ".d2kit-predictions"
VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"})


class Source(NamedTuple):
    path: str
    image_id: int | str
    name: str  # of its picture or video, relative to the output folder

    @property
    def is_video(self) -> bool:
        return os.path.splitext(self.path)[1].lower() in VIDEO_SUFFIXES


def expand(inputs: Sequence[str], output: Path | None = None) -> tuple[list[Source], list[str]]:
    """The files that ``inputs`` name, each once, and the inputs that name none.

    Args:
        output: earlier predictions there are left out of a search from above it.
    """
    known = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    files: dict[str, str] = {}
    empty = []
    for given in inputs:
        text = os.path.expanduser(given)
        literal = os.path.exists(text)
        found = []
        for match in map(Path, [text] if literal else sorted(glob.glob(text, recursive=True))):
            if match.is_dir():
                found += _without_output(list_files(match, known), match, output)
            elif literal or match.suffix.lower() in known:
                found.append(match)
        for file in found:
            files.setdefault(os.path.abspath(file), str(file))
        if not found:
            empty.append(given)
    return _name(files), empty


def _without_output(files: list[Path], searched: Path, output: Path | None) -> list[Path]:
    if output is None or not (output / MARKER).exists():
        return files
    inside = os.path.abspath(output) + os.sep
    if f"{os.path.abspath(searched)}{os.sep}".startswith(inside):
        return files
    return [file for file in files if not os.path.abspath(file).startswith(inside)]


def _name(files: dict[str, str]) -> list[Source]:
    """Outputs mirror the folders below the inputs' common one. Ids are stems, as in COCO."""
    if not files:
        return []
    base = os.path.commonpath([os.path.dirname(file) for file in files])
    stems = [Path(file).stem for file in files]
    ids = [int(s) if s.isascii() and s.isdecimal() and len(s) < 16 else s for s in stems]
    uses: Counter = Counter(ids)
    sources, taken = [], set()
    for (absolute, given), image_id in zip(files.items(), ids, strict=True):
        relative = os.path.relpath(absolute, base)
        source = Source(given, image_id if uses[image_id] == 1 else relative, relative)
        suffix = ".mp4" if source.is_video else ".jpg"
        name = relative if relative.endswith(suffix) else relative + suffix
        while name.casefold() in taken:
            name += suffix
        taken.add(name.casefold())
        sources.append(source._replace(name=name))
    return sources
