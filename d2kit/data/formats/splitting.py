"""The user's splits, from lists, from the label files themselves, or from the folders' names."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ...utils.errors import UserError
from ..raw import RawSplit, join
from ..records import Problem
from .layout import Layout
from .listing import Listing, folder_of, name_of, stem_of
from .split_lists import find_lists
from .split_names import SPLITS, UNKNOWN_SPLIT, is_split_name, name_splits


@dataclass
class Part:
    members: list[int] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    is_listed: bool = False


def divide(
    listing: Listing,
    layout: Layout,
    images: Sequence[str],
    labels: Sequence[str],
    subsets: Sequence[str] = (),
) -> dict[str, Part]:
    """The positions in ``images`` of each split.

    Args:
        labels: the label files of the first images. Any further images have no labels.
        subsets: what the label files call the split of each of those, if anything.
    """
    places = _places(listing, images, labels, subsets)
    by_place = name_splits(dict.fromkeys(places))
    splits = [by_place[place] for place in places]
    lists = find_lists(listing, layout, images, labels)
    for name in sorted(lists.keys() & {"val", "test"}):
        if not lists[name].members and not lists[name].problems:
            layout.problems.append(Problem(lists.pop(name).file, "", "lists no image"))
    parts = {name: Part(list(own.members), own.problems, True) for name, own in lists.items()}
    listed = {i for part in parts.values() for i in part.members}
    held_out = {i for name in ("val", "test") if name in parts for i in parts[name].members}
    if whole := parts.pop("trainval", None):
        parts["train"] = replace(whole, members=[i for i in whole.members if i not in held_out])

    has_list = set(parts)
    # Among bus_stop/ and airport/, train_station/ is no split, unless there is val or test too.
    named = {place: by_place[place] for place in places[: len(labels)]}
    has_others = not {"val", "test"}.isdisjoint(named.values())
    names_train = any(
        split == "train" and (has_others or any(map(is_split_name, place)))
        for place, split in named.items()
    )
    for i, split in enumerate(splits):
        if i in listed:
            continue
        name = "train" if split in (None, "trainval") else str(split)
        if name in has_list:
            _leave_out(layout, images, labels, i, "in no split list")
        elif split is None and names_train:
            _leave_out(layout, images, labels, i, UNKNOWN_SPLIT)
        else:
            parts.setdefault(name, Part()).members.append(i)
    return parts


def _places(
    listing: Listing, images: Sequence[str], labels: Sequence[str], subsets: Sequence[str]
) -> list[tuple[str, ...]]:
    """For each image, the names that may say which split it is in."""
    if any(subsets):
        return [(subset,) for subset in subsets] + [()] * (len(images) - len(subsets))
    folders = list(map(folder_of, images))
    for i, label in enumerate(labels):
        if listing.split_of_folder(folder_of(label)) in SPLITS:
            folders[i] = folder_of(label)
    return list(map(listing.place, folders))


def _leave_out(
    layout: Layout, images: Sequence[str], labels: Sequence[str], index: int, text: str
) -> None:
    if index < len(labels):
        layout.leave_out([images[index]], "image", text)
        layout.leave_out([labels[index]], "label file", text)


def _with_unlabelled(listing: Listing, whole: RawSplit, others: Collection[str] = ()) -> list[str]:
    known = {*whole.files, *others}
    return [*whole.files, *(image for image in listing.images if image not in known)]


def _labelled(name: str, part: Part, whole: RawSplit) -> Part | None:
    """None if that leaves nothing to read. An empty list for train stays, to be refused."""
    members = [i for i in part.members if i < len(whole.files)]
    is_kept = members or part.problems or (name == "train" and part.is_listed)
    return replace(part, members=members) if is_kept else None


def _read_part(whole: RawSplit, part: Part) -> RawSplit:
    raw = whole.part(part.members)
    raw.problems += part.problems
    return raw


def by_image(
    listing: Listing, layout: Layout, whole: RawSplit, others: Collection[str] = ()
) -> Layout:
    """Divide data that has a label file for each image.

    Args:
        others: files with an image's suffix that are not images to detect in.
    """
    images = _with_unlabelled(listing, whole, others)
    for name, part in divide(listing, layout, images, whole.sources).items():
        if own := _labelled(name, part, whole):
            layout.readers[name] = partial(_read_part, whole, own)
        elif name == "test":
            unlabelled = [images[i] for i in part.members]
            layout.readers[name] = partial(_without_labels, whole, unlabelled)
    return layout


def _without_labels(whole: RawSplit, images: list[str]) -> RawSplit:
    raw = RawSplit(dict(whole.category_ids), labelled=False, ids_are_paths=True)
    for image in images:
        raw.add_image(image, image, image)
    return raw.part(range(len(images)))


def by_file(
    listing: Listing, layout: Layout, files: Sequence[str], read: Callable[[str], RawSplit]
) -> Layout:
    """Divide data whose label files hold many images each. Files are read as late as may be."""
    places = {file: (*listing.place(folder_of(file)), name_of(file)) for file in files}
    by_place = name_splits(places.values())
    groups: dict[str | None, list[str]] = defaultdict(list)
    for file in files:
        groups[None if listing.given else by_place[places[file]]].append(file)
    is_whole = "train" not in groups
    if is_whole and (whole := groups.pop("trainval", None) or groups.pop(None, None)):
        groups["train"] = whole
    layout.leave_out(groups.pop(None, []), "label file", UNKNOWN_SPLIT)
    text = "as train has a file of its own"
    layout.leave_out(groups.pop("trainval", []), "label file", text, harmless=True)
    for name, own in groups.items():
        layout.used.update(dict.fromkeys(own, "label file"))
        layout.readers[str(name)] = partial(_read_files, own, read)
    if "train" in groups and (is_whole or "val" not in groups):
        _divide_train(listing, layout, is_whole)
    return layout


def _read_files(files: list[str], read: Callable[[str], RawSplit]) -> RawSplit:
    raws = list(map(read, files))
    owners: dict[str, str] = {}
    for file, raw in zip(files, raws, strict=True):
        for image in raw.files:
            if owners.setdefault(image, file) != file:
                raise UserError(
                    f"{owners[image]} and {file} both label {stem_of(image)}. Name each file or "
                    "its folder train, val or test, or give one file's path."
                )
    return join(raws)


def _divide_train(listing: Listing, layout: Layout, is_whole: bool) -> None:
    """Take from the training files the images that the user has put in other splits."""
    whole, named = layout.readers["train"](), layout.readers.keys() - {"train"}
    subsets = whole.subsets if is_whole or any(whole.subsets) else ["train"] * len(whole.files)
    found = divide(listing, layout, _with_unlabelled(listing, whole), whole.sources, subsets)
    parts = {name: own for name, part in found.items() if (own := _labelled(name, part, whole))}
    if "train" not in parts:  # The one file is all the data there is, whatever its folder's name.
        parts = {"train": Part(list(range(len(whole.files))))}
    if is_whole:
        taken = {image for name in named for image in layout.readers[name]().files}
        parts["train"].members = [i for i in parts["train"].members if whole.files[i] not in taken]
    for name in parts.keys() - named:
        layout.readers[name] = partial(_read_part, whole, parts[name])
