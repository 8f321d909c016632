"""Which images are labels, and of which other images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

from ..raw import DEFAULT_CLASS
from .listing import Listing, fold, folder_of, stem_of
from .mask_pixels import is_flat
from .pairing import Neighbours
from .split_names import is_split_name

_LABEL_WORD = re.compile(
    r"masks?|labels?|lbls?|segs?|segmentations?|gts?|truths?|groundtruths?|annotations?|anns?"
    r"|instances?|inst|targets?"
)
_IMAGE_WORD = re.compile(r"images?|imgs?|raw|rgb|photos?|pictures?|frames?|inputs?|jpegimages")
_FILLER_WORD = re.compile(r"png|jpe?g|tiff?|cp|ids?|ground|man")


@dataclass(frozen=True)
class Pair:
    label: str
    image: str
    class_name: str
    is_part: bool  # its name allows for other labels of the same image


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", fold(spaced))


@cache
def _role(name: str) -> str:
    """What the words of a folder's name say it holds: "label", "image" or nothing."""
    for role, pattern in (("label", _LABEL_WORD), ("image", _IMAGE_WORD)):
        if any(map(pattern.fullmatch, _words(name))):
            return role
    return ""


def _bare(stem: str) -> tuple[str, ...]:
    """A name without the words that say what kind of file it is."""
    kinds = (_LABEL_WORD, _IMAGE_WORD, _FILLER_WORD)
    return tuple(word for word in _words(stem) if not any(k.fullmatch(word) for k in kinds))


def find_labels(root: str, files: list[str]) -> set[str]:
    """The labels among ``files``. Names propose them, and a sample of their pixels decides."""
    named: dict[tuple[str, ...], list[str]] = defaultdict(list)
    others: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for file in files:
        *folders, name = file[len(root) + 1 :].split(os.sep)
        stem, suffix = os.path.splitext(name)
        words = _words(stem) or [""]
        tag = words[-1] if words[-1].isalpha() and len(words) > 1 else ""
        folder = next((f for f in reversed(folders) if _role(f)), "")
        if word := next((w for w in reversed(words) if _LABEL_WORD.fullmatch(w)), ""):
            named[folder, word, suffix, str(word == tag)].append(file)
        elif _role(folder) == "label":
            named[folder, suffix, tag if len(tag) > 2 and not _is_hex(tag) else ""].append(file)
        elif not _IMAGE_WORD.fullmatch(tag):
            others[folder_of(file), suffix, tag, _role(folder)].append(file)
    unnamed = [group for key, group in others.items() if key[-1] != "image"]
    for groups, strictly in ((named.values(), False), (unnamed, True), (others.values(), True)):
        if labels := {file for group in groups if _are_flat(group, strictly) for file in group}:
            return labels
    return set()


def _is_hex(word: str) -> bool:
    return not word.strip("abcdef")


def _are_flat(group: list[str], strictly: bool) -> bool:
    sample = group[:: len(group) // 3 + 1]
    return 2 * sum(is_flat(file, strictly) for file in sample) > len(sample)


class Pairing:
    """Finds the image of a label."""

    def __init__(self, listing: Listing, labels: list[str], images: list[str]) -> None:
        self.root = root = listing.root
        self.within: dict[str, list[str]] = defaultdict(list)
        keyed = []
        for image in images:
            stem = stem_of(image)
            keys = (("stem", fold(stem)), ("bare", _bare(stem)), ("numbers", _numbers(stem)))
            keyed += [(key, image) for key in keys if key[1]]
            folder = folder_of(image)
            self.within[folder].append(image)
            if _role(os.path.basename(folder)) == "image" and folder != root:
                self.within[folder_of(folder)].append(image)
        self._near = Neighbours(listing, labels, keyed)
        self._of_folder = cache(self._image_of_folder)

    def __call__(self, label: str) -> Pair | None:
        image, is_part = self._of_folder(folder_of(label)), True
        if image is None:
            image, is_part = self._image_by_name(label)
        return Pair(label, image, self._class(label, image), is_part) if image else None

    def _image_of_folder(self, folder: str) -> str | None:
        """The image that a folder of labels is named after, or that has a folder to itself."""
        inside = PurePath(folder).relative_to(self.root)
        for parent in [inside, *inside.parents][:-1]:
            path = os.path.join(self.root, parent)
            if is_split_name(parent.name):
                continue
            if len(own := self.within.get(path, [])) == 1:
                return own[0]
            named = self._near(f"{folder}/", ("stem", fold(parent.name)))
            # A folder that the images are in too, such as a camera's, is not one image's.
            if named := [i for i in named if parent.name not in self._folders(i)]:
                return named[0]
        return None

    def _image_by_name(self, label: str) -> tuple[str | None, bool]:
        for key, is_part in _keys(stem_of(label)):
            images = self._near(label, key)
            if len({fold(stem_of(image)) for image in images}) == 1:
                return images[0], is_part
        return None, False

    def _folders(self, file: str) -> list[str]:
        return file[len(self.root) + 1 :].split(os.sep)[:-1]

    def _class(self, label: str, image: str) -> str:
        """A folder inside the labels' folder, that the image has no part in, names a class."""
        *outer, name = self._folders(label) or [""]
        is_own = name not in (*self._folders(image), stem_of(image))
        in_labels = any(_role(folder) == "label" for folder in outer)
        if is_own and in_labels and not _role(name) and not is_split_name(name):
            return name
        return DEFAULT_CLASS


def _numbers(stem: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", stem)))


def _keys(stem: str) -> Iterator[tuple[tuple[object, ...], bool]]:
    """What a label's image may be called, likeliest first, and whether the rest numbers a part."""
    words = _bare(stem)
    yield ("stem", fold(stem)), False
    for end in reversed([match.start() for match in re.finditer(r"[\W_]", stem)]):
        if not _bare(stem[end:]):
            yield ("stem", fold(stem[:end])), False
    yield ("bare", words), False
    for count in range(len(words) - 1, 0, -1):
        yield ("bare", words[:count]), any(map(str.isdigit, words[count:]))
    for start in range(1, len(words)):
        yield ("bare", words[start:]), False
    yield ("numbers", _numbers(stem)), False
