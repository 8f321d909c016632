"""From the paths that a user gives to files, each with an id and an output name of its own."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.images import IMAGE_SUFFIXES, count_pages, list_files
from ..data.levels import Levels
from ..utils.files import valid_text

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"})
_EXPLANATION_SUFFIX = ".neck.jpg"

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    path: str
    image_id: int | str
    name: str  # of its picture or video, relative to the output folder
    page: int | None = None  # of a file that has several

    @property
    def is_video(self) -> bool:
        return os.path.splitext(self.path)[1].lower() in VIDEO_SUFFIXES

    @property
    def explanation_name(self) -> str:
        return self.name + _EXPLANATION_SUFFIX


def expand(
    inputs: Sequence[str], is_output: Callable[[Path], bool] = lambda file: False
) -> tuple[list[Source], list[str]]:
    """The files that ``inputs`` name, each once, and the inputs that name none.

    Args:
        is_output: tells the pictures of an earlier job, which folders and globs leave out.
    """
    files: dict[str, str] = {}
    empty = []
    for given in inputs:
        text = os.path.expanduser(given)
        if os.path.exists(text) and not os.path.isdir(text):
            found = [Path(text)]
        else:
            matches = _search(text)
            found = [file for file in matches if not is_output(file)]
            if left_out := len(matches) - len(found):
                logger.info(f"{given}: leaving out {left_out:,} pictures of an earlier job.")
        for file in found:
            files.setdefault(os.path.abspath(file), str(file))
        if not found:
            empty.append(given)
    return _name(files), empty


def with_pages(sources: Sequence[Source], levels: Levels) -> list[Source]:
    """A TIFF of several pages becomes a source for each, whose pictures share a folder."""
    expanded = []
    for source in sources:
        if (pages := count_pages(source.path, levels)) == 1:
            expanded.append(source)
            continue
        folder, digits = source.name.removesuffix(".jpg"), len(str(pages - 1))
        expanded += [
            Source(source.path, f"{source.image_id}:{n}", f"{folder}.pages/{n:0{digits}}.jpg", n)
            for n in range(pages)
        ]
    return expanded


def _search(pattern: str) -> list[Path]:
    """The images and videos in a folder, or in what a glob matches."""
    known = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    matches = [pattern] if os.path.isdir(pattern) else sorted(glob.glob(pattern, recursive=True))
    found = []
    for match in map(Path, matches):
        if match.is_dir():
            found += list_files(match, known)
        elif match.suffix.lower() in known:
            found.append(match)
    return found


def _name(files: dict[str, str]) -> list[Source]:
    """Outputs mirror the folders below the inputs' common one. Ids are stems, as in COCO."""
    if not files:
        return []
    base = os.path.commonpath([os.path.dirname(file) for file in files])
    stems = [valid_text(Path(file).stem) for file in files]
    ids = [int(s) if s.isascii() and s.isdecimal() and len(s) < 16 else s for s in stems]
    uses: Counter = Counter(ids)
    sources = []
    taken: set[str] = set()
    for (absolute, given), image_id in zip(files.items(), ids, strict=True):
        relative = os.path.relpath(absolute, base)
        source = Source(given, image_id if uses[image_id] == 1 else valid_text(relative), relative)
        suffix = ".mp4" if source.is_video else ".jpg"
        name = relative if relative.endswith(suffix) else relative + suffix
        while not taken.isdisjoint(_claimed_by(name)):
            name += suffix
        taken.update(_claimed_by(name))
        sources.append(source._replace(name=name))
    return sources


def _claimed_by(name: str) -> tuple[str, str]:
    """The names of a picture and its explanation, as a file system that ignores case sees them."""
    return name.casefold(), name.casefold() + _EXPLANATION_SUFFIX
