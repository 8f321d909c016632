"""What the class numbers of each YOLO label file mean. Several lists are matched by name."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from ...utils.errors import UserError
from ...utils.files import read_text
from ..records import Problem, merged_category_ids
from .class_lists import find_class_lists, read_class_list
from .layout import Layout
from .listing import Listing, folder_of, name_of
from .pairing import closeness
from .split_names import SPLITS
from .yolo_description import Description

_MAX_UNNAMED = 10_000


class Classes:
    def __init__(
        self, listing: Listing, layout: Layout, description: Description | None, labels: list[str]
    ) -> None:
        self._listing, self._layout = listing, layout
        self._lists = {
            file: names for file in find_class_lists(listing) if (names := read_class_list(file))
        }
        self._main = self._main_list(description)
        folders = sorted(set(map(folder_of, labels)))
        if not self._main and not self._lists:
            self._main, self._lists = listing.root, {listing.root: _unnamed(description, labels)}
            message = "no classes.txt or 'names' lists the classes, so they are called by number"
            layout.problems.append(
                Problem(description.file if description else listing.root, "", message)
            )
        self._list_of = {folder: self._choose(folder) for folder in folders}
        used = dict.fromkeys(filter(None, [self._main, *self._list_of.values()]))
        layout.used.update(dict.fromkeys(used.keys() - {listing.root}, "class list"))
        self._account_for_others(list(used))
        self.category_ids = merged_category_ids(self._ids(file) for file in used)
        self._labels = cache(self._labels_of_list)

    def labels_for(self, label_file: str) -> dict[int, int]:
        """The label of each class number in a file."""
        return self._labels(self._list_of[folder_of(label_file)])

    def _labels_of_list(self, file: str) -> dict[int, int]:
        labels = {name: i for i, name in enumerate(self.category_ids)}
        return {number: labels[name] for number, name in self._lists[file].items()}

    def _main_list(self, description: Description | None) -> str | None:
        if description is None:
            return None
        self._layout.used[description.file] = "class list"
        if names := description.classes():
            self._lists[description.file] = names
            return description.file
        if file := description.class_list():
            self._lists[file] = read_class_list(file)
        return file

    def _choose(self, folder: str) -> str:
        """labelImg writes its list into the folder that it labels, in the order that it used."""
        own = [file for file in self._lists if folder_of(file) == folder and file != self._main]
        if self._main:
            names = set(self._lists[self._main].values())
            for file in own if folder != folder_of(self._main) else []:
                if not self._agree(file, self._main) and set(self._lists[file].values()) <= names:
                    message = (
                        f"it numbers the classes otherwise than {self._main}; the labels beside it "
                        "are read by it, so delete it if it is out of date"
                    )
                    self._layout.problems.append(Problem(file, "", message))
                    return file
            return self._main

        def nearness(file: str) -> tuple[object, ...]:
            home = folder_of(file)
            above = len(home) if f"{folder}/".startswith(f"{home}/") else 0
            splits = {self._listing.split_of_folder(place) for place in (folder, home)}
            is_usual = name_of(file).lower() == "classes.txt"
            return (
                len(splits & set(SPLITS)) < 2,
                file in own,
                len(splits) == 1,
                above,
                closeness(folder, home),
                is_usual,
            )

        return max(self._lists, key=nearness)

    def _agree(self, file: str, other: str) -> bool:
        return self._lists[file].items() <= self._lists[other].items()

    def _account_for_others(self, used: list[str]) -> None:
        for file in self._lists.keys() - used:
            if same := next((other for other in used if self._agree(file, other)), None):
                self._layout.leave_out([file], "class list", f"as {same} says the same", True)
            elif used:
                text = f"with other classes or another order than {used[0]}, which is read instead"
                self._layout.leave_out([file], "class list", text)

    def _ids(self, file: str) -> dict[str, int | str]:
        ids: dict[str, int | str] = {}
        for number, name in self._lists[file].items():
            if ids.setdefault(name, number) != number:
                message = f"classes {ids[name]} and {number} are both {name!r}, and are read as one"
                self._layout.problems.append(Problem(file, "", message))
        return ids


def _unnamed(description: Description | None, labels: list[str]) -> dict[int, str]:
    """As many classes as the description counts, or else as the labels use."""
    stated = description and (description.spec.get("nc") or description.spec.get("classes"))
    count = int(stated) if str(stated).isdecimal() else 0  # type: ignore[arg-type]
    for file in [] if count else labels:
        with suppress(UserError):  # Reading the split reports it.
            for line in read_text(Path(file)).splitlines():
                number = (line.split() or [""])[0].partition(".")[0]
                count = max(count, int(number) + 1) if number.isdecimal() else count
    return {number: str(number) for number in range(min(count, _MAX_UNNAMED))}
