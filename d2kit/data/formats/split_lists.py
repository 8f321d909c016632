"""Text files that list the images of a split, wherever they lie."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...utils.errors import UserError
from ...utils.files import read_text
from ..records import Problem
from .class_lists import is_class_list
from .finding import Endings
from .layout import Layout
from .listing import Listing, fold, folder_of, head, name_of, stem_of
from .split_names import UNKNOWN_SPLIT, is_split_name, name_splits

LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv")
_OTHER_TASKS = ("action", "layout", "segmentation")  # in VOC's ImageSets
_OF_ONE_CLASS = re.compile(rb"\S+ +(-1|0|1)\s*$", re.MULTILINE)


@dataclass
class SplitList:
    file: str
    members: dict[int, None] = field(default_factory=dict)  # in order
    problems: list[Problem] = field(default_factory=list)


def entries(file: str) -> Iterator[tuple[int, str]]:
    """A list's lines, with their numbers."""
    for number, line in enumerate(read_text(Path(file)).splitlines(), 1):
        if (entry := line.strip().strip('"')) and not entry.startswith("#"):
            yield number, entry


def _lookup(endings: Endings, entry: str, file: str, split: str | None = None) -> list[int]:
    """A line may go on after the image's name, as with its label's."""
    first = re.split(r"[\t,;]", entry)[0].strip('" ')
    for name in dict.fromkeys([first, entry, first.partition(" ")[0]]):
        if found := endings(name, folder_of(file), split):
            return found
    return []


def _is_list(file: str, endings: Endings) -> bool:
    """Whether most of its first lines name images, or it is an empty train.txt or the like."""
    lines = [line.strip() for line in head(file).decode(errors="replace").splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")][:20]
    in_image_sets = "/imagesets/" in fold(file)
    if is_split_name(stem_of(file)) and (in_image_sets or not lines):
        return True
    # A label such as "0 0.5 0.5 0.2 0.2" does not list the image 0.jpg.
    names = [line for line in lines if len(re.findall(r"[\s,;]\d[\d.]*(?![^\s,;])", line)) < 3]
    found = sum(bool(_lookup(endings, line.strip('"'), file)) for line in names)
    return 2 * found > len(lines) or (found > 0 and is_split_name(stem_of(file)))


def _rank(file: str) -> tuple[bool, bool, bool, int]:
    """Lowest for the list that counts, where a split has several."""
    folder = fold(name_of(folder_of(file)))
    return (
        folder != "main",
        folder in _OTHER_TASKS,
        not is_split_name(stem_of(file)),
        file.count("/"),
    )


def find_lists(
    listing: Listing, layout: Layout, images: Sequence[str], labels: Sequence[str]
) -> dict[str, SplitList]:
    """The list of each split that has one. Its members are positions in ``images``.

    Args:
        labels: the label files of the first images. A list may name those instead.
    """
    known = {*labels, *layout.used, *layout.left_out}
    files = [f for f in listing.of(*LIST_SUFFIXES) if f not in known and not is_class_list(f)]
    if not files:
        return {}
    renamed = [
        (i, label)
        for i, (image, label) in enumerate(zip(images, labels, strict=False))
        if stem_of(label) != stem_of(image)
    ]
    is_one_each = len(set(labels)) == len(labels)
    endings = Endings(listing, [*enumerate(images), *(renamed if is_one_each else [])])
    files = sorted((file for file in files if _is_list(file, endings)), key=_rank)

    has_main = any(fold(name_of(folder_of(file))) == "main" for file in files)
    for file in files:
        is_of_class = "_" in name_of(file) and "/imagesets/" in fold(file)
        is_of_task = has_main and fold(name_of(folder_of(file))) in _OTHER_TASKS
        if is_of_task or (is_of_class and _OF_ONE_CLASS.match(head(file))):
            layout.leave_out([file], "split list", "for another of VOC's tasks", harmless=True)
    files = [file for file in files if file not in layout.left_out]
    places = {f: (*listing.place(folder_of(f)), name_of(f)) for f in files}
    splits = name_splits(places.values())

    chosen: dict[str, str] = {}
    for file in files:
        split = splits[places[file]]
        if split is None and len(files) == 1 and stem_of(file) == "default":
            split = "train"  # CVAT's name for a task that is in no subset
        if split is None:
            layout.leave_out([file], "split list", UNKNOWN_SPLIT)
        elif chosen.setdefault(split, file) != file:
            layout.leave_out([file], "split list", f"as {chosen[split]} lists the {split} split")
    if "train" in chosen and "trainval" in chosen:
        text = "as train has a list of its own"
        layout.leave_out([chosen.pop("trainval")], "split list", text, harmless=True)
    layout.used.update(dict.fromkeys(chosen.values(), "split list"))
    return {split: _read(file, split, endings) for split, file in chosen.items()}


def _read(file: str, split: str, endings: Endings) -> SplitList:
    listed = SplitList(file)
    try:
        for position, (number, entry) in enumerate(entries(file)):
            found = _lookup(endings, entry, file, split)
            is_header = position == 0 and file.lower().endswith(".csv")
            if len(found) == 1:
                listed.members[found[0]] = None
            elif not is_header:
                fault = (
                    "fits several images; add its folder" if found else "is not among the images"
                )
                listed.problems.append(Problem(file, f"line {number}", f"{entry} {fault}", "error"))
    except UserError as error:
        listed.problems.append(Problem.of(file, error))
    return listed
