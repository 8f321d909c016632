"""Which image of a split each file name in a results file means.

A name that leads to one of the split's files is that image. Otherwise the data may have moved, and
the name is the image, of any split, with which it shares the longest ending of whole folder names.
"""

import logging
import os
import string
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath

from ..data.folders import Folder
from ..data.formats.split_names import split_in
from ..utils.files import valid_text

logger = logging.getLogger(__name__)


def match_files(paths: dict[str, str], files: list[str], folder: Folder) -> dict[str, int]:
    """The index in ``files`` of each name that means one of them.

    Args:
        paths: for each name, its absolute path if that is known, and else the name itself.
        files: the images of one split of ``folder``.
    """
    if not paths:
        return {}
    # Where several images are links to one file, an image's own path counts first.
    index = {valid_text(os.path.realpath(file)): i for i, file in enumerate(files)}
    index |= {valid_text(os.path.abspath(file)): i for i, file in enumerate(files)}
    same: dict[int, str] = {}
    for resolve in (os.path.abspath, os.path.realpath):
        taken = set(same.values())
        for name, path in paths.items():
            if name not in taken and (i := index.get(valid_text(resolve(path)))) is not None:
                same.setdefault(i, name)
    matches = {name: i for i, name in same.items()}

    base_names = {valid_text(os.path.basename(f)) for i, f in enumerate(files) if i not in same}
    moved = {
        name: path
        for name, path in paths.items()
        if name not in matches and os.path.basename(path) in base_names
    }
    if moved:
        matches |= {n: i for n, i in _by_ending(moved, files, folder).items() if i not in same}
    return matches


class _Endings:
    """Paths, by each of their endings."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._owners: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for i, path in enumerate(paths):
            parts = PurePath(valid_text(path)).parts
            for start in range(len(parts)):
                self._owners[parts[start:]].append(i)

    def longest(self, path: str) -> tuple[int, list[int]]:
        """The most parts that ``path`` shares with any, and which paths share that many."""
        parts = PurePath(path).parts
        for start in range(len(parts)):
            if owners := self._owners.get(parts[start:]):
                return len(parts) - start, owners
        return 0, []


def _by_ending(paths: dict[str, str], files: list[str], folder: Folder) -> dict[str, int]:
    own, others = _Endings(files), _Endings(folder.all_files() - set(files))
    claims: dict[int, list[tuple[int, str]]] = defaultdict(list)
    in_doubt = set()
    for name, path in paths.items():
        length, owners = own.longest(path)
        rival_length, _ = others.longest(path)
        if len(owners) != 1 or rival_length > length or _is_another(path, files[owners[0]], folder):
            continue
        if rival_length == length:
            # Only a name with no folder that speaks against it, such as "0.png", is let through.
            if length < len(PurePath(path).parts):
                continue
            in_doubt.add(name)
        claims[owners[0]].append((length, name))

    matches = {}
    for i, claimants in claims.items():
        (length, name), *rest = sorted(claimants, reverse=True)
        if not rest or rest[0][0] < length:
            matches[name] = i
    if doubtful := in_doubt & matches.keys():
        logger.warning(
            f"{len(doubtful):,} file names, such as {min(doubtful)}, fit images of another split "
            "too. They are taken for the scored split's."
        )
    if changed := [name for name, i in matches.items() if _sizes_differ(paths[name], files[i])]:
        image = valid_text(files[matches[changed[0]]])
        logger.warning(
            f"{len(changed):,} files are scored as the images of the same name, but are not copies "
            f"of them: {changed[0]} as {image}, for one."
        )
    return matches


def _is_another(path: str, file: str, folder: Folder) -> bool:
    """Whether ``path`` is in the folder of another split, or is another file of the dataset."""
    splits = {_split_named_by(path), _split_named_by(file)}
    if len(splits - {None}) > 1:
        return True
    both_exist = os.path.isfile(path) and os.path.isfile(file)
    return both_exist and Path(os.path.abspath(path)).is_relative_to(folder.home)


def _split_named_by(path: str) -> str | None:
    """The split of a path such as ``train/0.png``, ``val2017/0.png`` or ``val/images/0.png``."""
    folder = Path(path).parent
    if folder.name.lower() == "images":
        folder = folder.parent
    one_word = folder.name.rstrip(string.digits).isalpha()
    return split_in(folder.name) if one_word else None


def _sizes_differ(path: str, file: str) -> bool:
    both_exist = os.path.isfile(path) and os.path.isfile(file)
    return both_exist and os.path.getsize(path) != os.path.getsize(file)
