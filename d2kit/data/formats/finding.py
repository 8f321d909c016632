"""Finding the file that a recorded path means, though the data has moved since."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from ..images import IMAGE_SUFFIXES
from .listing import Listing, fold, folder_of, name_of, stem_of, suffix_of
from .pairing import IMAGE_FOLDERS
from .split_names import SPLITS, split_of

_KNOWN_SUFFIXES = IMAGE_SUFFIXES | {".xml", ".txt", ".json"}


class Endings:
    """Files by the endings of their paths, in any case and with or without a suffix."""

    def __init__(self, listing: Listing, files: Iterable[tuple[int, str]]) -> None:
        self._listing = listing
        self._owners: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._folders: set[str] = set()
        for entry in files:
            ending = fold(stem_of(entry[1]))
            self._owners[ending].append(entry)
            parts = [fold(part) for part in listing.parts(folder_of(entry[1]))]
            self._folders.update({*parts[-1:]} - IMAGE_FOLDERS)
            for part in reversed(parts):
                ending = f"{part}/{ending}"
                self._owners[ending].append(entry)

    def __call__(self, recorded: str, folder: str, split: str | None) -> list[int]:
        """The numbers of the files that a path may mean, in a file of ``split`` in ``folder``."""
        *parents, name = fold(recorded).replace("\\", "/").split("/")
        stem = stem_of(name) if suffix_of(name) in _KNOWN_SUFFIXES else name
        for start in range(len(parents) + 1):
            # "cam1/7" is not cam2/7, if there is a folder cam1.
            if start and parents[start - 1] in self._folders:
                return []
            if found := self._owners.get("/".join([*parents[start:], stem])):
                break
        else:
            return []
        tests: list[Callable[[str], object]] = [
            lambda file: self._listing.split_of_folder(folder_of(file)) == split is not None,
            lambda file: file.startswith(f"{folder}/"),
            lambda file: fold(name_of(file)) == name,
            lambda file: stem_of(file) in recorded,
        ]
        for test in tests if len(found) > 1 else []:
            found = [entry for entry in found if test(entry[1])] or found
        depth = min(file.count("/") for _, file in found)
        return list({number: None for number, file in found if file.count("/") == depth})


class ImageFinder:
    """Finds a recorded file name under the first of some folders that has it.

    Args:
        elsewhere: is asked for a name that is in none of them.
    """

    def __init__(
        self, folders: Sequence[Path], elsewhere: Callable[[str], str | None] = lambda _: None
    ) -> None:
        self.folders = [str(f) for f in dict.fromkeys(folders) if f.is_dir()]
        self._elsewhere = elsewhere
        self._names = cache(self._list)

    @staticmethod
    def _list(folder: str) -> dict[str, str]:
        return {fold(name): name for name in os.listdir(folder)} if os.path.isdir(folder) else {}

    def find(self, recorded: str) -> str | None:
        recorded = recorded.replace("\\", "/")
        for folder in self.folders:
            if os.path.isfile(path := os.path.join(folder, recorded)):
                return os.path.normpath(path) if "./" in path else path
        # A path from another machine: drop its leading folders, one at a time.
        *parents, name = recorded.strip().split("/")
        for start in range(len(parents) + 1):
            for folder in self.folders:
                parent = os.path.join(folder, *parents[start:])
                if found := self._names(parent).get(fold(name)):
                    return os.path.normpath(os.path.join(parent, found))
        return self._elsewhere(recorded)

    def __call__(self, recorded: str) -> str:
        """The file's path; where it is missing, the first place that was tried."""
        return self.find(recorded) or os.path.join(self.folders[0], recorded.replace("\\", "/"))


class Finders:
    """Makes the finder of each file that records the paths of images."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    def __call__(self, file: str, subset: str = "") -> ImageFinder:
        """``subset`` is the name that the file gives to some of its images."""
        path, root = Path(file), Path(self._listing.root)
        if self._listing.given:
            root = root.parent
            split = split_of([path.parent.name, path.name, subset])
        else:
            split = split_of([*self._listing.place(folder_of(file)), path.name, subset])
        names = [subset, path.stem.removeprefix("instances_"), split, split == "val" and "valid"]
        home = path.parent.parent if fold(path.parent.name) == "annotations" else path.parent
        patterns = ("{}", "images/{}", "{}/images")
        named = [pattern.format(name) for name in names if name for pattern in patterns]
        folders = [home / name for name in (*named, "", "images", "data", "JPEGImages")]
        folders += [*(root / name for name in (*named, "", "images")), path.parent]
        return ImageFinder(folders, lambda recorded: self._anywhere(recorded, str(home), split))

    @cached_property
    def _index(self) -> tuple[list[str], Endings]:
        images = self._listing.surroundings.images
        return images, Endings(self._listing.surroundings, enumerate(images))

    def _anywhere(self, recorded: str, home: str, split: str | None) -> str | None:
        images, endings = self._index
        found = endings(recorded, home, split)
        if len(found) != 1:
            return None
        # An image of the same name in another split's folder is another image.
        image = images[found[0]]
        splits = {split, self._listing.surroundings.split_of_folder(folder_of(image))}
        return image if len(splits & set(SPLITS)) < 2 else None
