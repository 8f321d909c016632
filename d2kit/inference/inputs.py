"""From the paths that a user gives to files, each with an id and an output name of its own."""

import glob
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..data.images import IMAGE_SUFFIXES, count_pages, list_files
from ..data.levels import Levels
from ..utils.files import valid_text
from . import video

# These are taken for videos, and named if they cannot be read. Any other file is asked what it is.
_VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .webm .wmv".split()  # noqa: SIM905
)
_TEXT_SUFFIXES = frozenset({".csv", ".json", ".md", ".txt", ".xml", ".yaml", ".yml"})
_EXPLANATION_SUFFIX, _LABELS_SUFFIX = ".neck.jpg", ".labels"
_NAMED_FILES = 10

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    path: str
    image_id: int | str
    name: str  # of its picture or video, relative to the output folder
    is_video: bool
    page: int | None = None  # of a file that has several

    def label_image_name(self, frame: int) -> str:
        stem = os.path.splitext(self.name)[0] + _LABELS_SUFFIX
        return f"{stem}/{frame:06d}.png" if self.is_video else f"{stem}.png"

    @property
    def explanation_name(self) -> str:
        return self.name + _EXPLANATION_SUFFIX


def expand(
    inputs: Sequence[str], is_output: Callable[[Path], bool] = lambda file: False
) -> tuple[list[Source], list[str]]:
    """The files that ``inputs`` name, each once, and the inputs that name none.

    Args:
        is_output: tells the files of an earlier job, which folders and globs leave out.
    """
    files: dict[str, tuple[str, bool]] = {}
    empty = []
    for given in inputs:
        text = os.path.expanduser(given)
        if os.path.exists(text) and not os.path.isdir(text):
            found = {Path(text): bool(_is_video(Path(text)))}
        else:
            matches = _search(text)
            own = [file for file in matches if not is_output(file)]
            if left_out := len(matches) - len(own):
                logger.info(f"{given}: leaving out {left_out:,} files of an earlier job.")
            kinds = {file: _is_video(file) for file in own}
            _name_unread([file for file, kind in kinds.items() if kind is None])
            found = {file: kind for file, kind in kinds.items() if kind is not None}
        for file, is_video in found.items():
            files.setdefault(os.path.abspath(file), (str(file), is_video))
        if not found:
            empty.append(given)
    return _name(files), empty


def _is_video(file: Path) -> bool | None:
    """False for an image, and None for what is neither."""
    suffix = file.suffix.lower()
    if suffix == ".gif":
        with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
            return getattr(image, "is_animated", False)
    if suffix in IMAGE_SUFFIXES or suffix in _VIDEO_SUFFIXES:
        return suffix in _VIDEO_SUFFIXES
    may_be_video = suffix not in _TEXT_SUFFIXES and file.is_file()
    return True if may_be_video and video.is_video(file) else None


def _name_unread(files: list[Path]) -> None:
    by_suffix = defaultdict(list)
    for file in files:
        by_suffix[valid_text(file.suffix.lower())].append(valid_text(str(file)))
    for suffix, names in by_suffix.items():
        some = f"{len(names):,} {suffix} files, such as {names[0]}"
        named = some if len(names) > _NAMED_FILES else ", ".join(names)
        logger.warning(f"Neither image nor video, and so not read: {named}")


def with_pages(sources: Sequence[Source], levels: Levels) -> list[Source]:
    """A TIFF of several pages becomes a source for each, whose pictures share a folder."""
    expanded = []
    for source in sources:
        if (pages := count_pages(source.path, levels)) == 1:
            expanded.append(source)
            continue
        folder, digits = source.name.removesuffix(".jpg"), len(str(pages - 1))
        expanded += [
            source._replace(name=f"{folder}.pages/{n:0{digits}}.jpg", page=n) for n in range(pages)
        ]
    return expanded


def _search(pattern: str) -> list[Path]:
    """The files in a folder, or in what a glob matches."""
    matches = [pattern] if os.path.isdir(pattern) else sorted(glob.glob(pattern, recursive=True))
    found = []
    for match in map(Path, matches):
        found += list_files(match, None) if match.is_dir() else [match]
    return list(dict.fromkeys(found))


def _name(files: dict[str, tuple[str, bool]]) -> list[Source]:
    """Outputs mirror the folders below the inputs' common one. Ids are stems, as in COCO."""
    if not files:
        return []
    base = os.path.commonpath([os.path.dirname(file) for file in files])
    stems = [valid_text(Path(file).stem) for file in files]
    ids = [int(s) if s.isascii() and s.isdecimal() and len(s) < 16 else s for s in stems]
    uses: Counter = Counter(ids)
    sources = []
    taken: set[str] = set()
    for (absolute, (given, is_video)), image_id in zip(files.items(), ids, strict=True):
        relative = os.path.relpath(absolute, base)
        suffix = ".mp4" if is_video else ".jpg"
        name = relative if relative.endswith(suffix) else relative + suffix
        while not taken.isdisjoint(_claimed_by(name)):
            name += suffix
        taken.update(_claimed_by(name))
        own_id = image_id if uses[image_id] == 1 else valid_text(relative)
        sources.append(Source(given, own_id, name, is_video))
    return sources


def _claimed_by(name: str) -> tuple[str, str]:
    """The names of a picture and its explanation, as a file system that ignores case sees them."""
    return name.casefold(), name.casefold() + _EXPLANATION_SUFFIX
