"""YOLO text labels, boxes and polygons: in Ultralytics', Darknet's or a looser layout."""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import partial

from ..raw import RawSplit
from ..records import Problem
from .class_lists import is_class_list
from .layout import Layout
from .listing import Listing, fold, folder_of, name_of, stem_of
from .pairing import pair_labels
from .split_names import is_split_name
from .splitting import divide
from .yolo_classes import Classes
from .yolo_description import find_description
from .yolo_lines import LineReader, Pose, is_label_file

_BACKGROUNDS = re.compile(r"(?i)background|negative|empty|\bbg\b")


def find(listing: Listing) -> Layout | None:
    description = find_description(listing)
    if not description and (listing.given or not listing.of(".txt")):
        return None
    layout = Layout(is_sure=description is not None and folder_of(description.file) == listing.root)
    named = description.splits(listing, layout) if description else {}
    _include_labels(listing, {folder_of(image) for own in named.values() for image in own})
    images = list(dict.fromkeys([*listing.images, *(i for own in named.values() for i in own)]))
    texts = [file for file in listing.of(".txt") if file not in layout.used]
    paired, lost = pair_labels(listing, layout, texts, images)
    paired = _without_other_texts(paired)
    if not description and not any(map(is_label_file, paired.values())):
        return None

    classes = Classes(listing, layout, description, list(paired.values()))
    parts = _parts(listing, layout, named, images, paired)
    _report_lost(layout, parts, paired, lost)
    pose = description.pose() if description else None
    home = folder_of(description.file) if description else listing.root
    for name, (own, problems) in parts.items():
        layout.readers[name] = partial(
            _read, listing, name, own, problems, paired, classes, pose, home
        )
    return layout if layout.readers else None


def _include_labels(listing: Listing, image_folders: set[str]) -> None:
    """List the labels of images that a description names, which may lie anywhere."""
    for folder in image_folders:
        listing.include_files(folder)
        if match := re.fullmatch("(?i)(.*)/images(/.*|)", folder):
            with suppress(OSError):
                for name in os.listdir(match[1]):
                    if fold(name) == "labels":
                        listing.include_files(f"{match[1]}/{name}{match[2]}")


def _without_other_texts(paired: dict[str, str]) -> dict[str, str]:
    """Beside an image called train.jpg, train.txt may still be a list."""
    doubtful = {f for f in paired.values() if is_split_name(stem_of(f)) or is_class_list(f)}
    others = {f for f in doubtful if os.path.getsize(f) > 3 and not is_label_file(f)}
    return {image: label for image, label in paired.items() if label not in others}


def _parts(
    listing: Listing,
    layout: Layout,
    named: dict[str, list[str]],
    images: list[str],
    paired: dict[str, str],
) -> dict[str, tuple[list[str], list[Problem]]]:
    """The images and the problems of each split."""
    parts = {name: (own, list[Problem]()) for name, own in named.items()}
    if "train" in named and "val" in named:
        return parts
    # An image without a label file is a background, if its folder has labels or says so.
    in_use = {folder_of(image) for image in [*paired, *named.get("train", [])]}
    in_use |= {f for f in map(folder_of, images) if _BACKGROUNDS.search(name_of(f))}
    images = [*paired, *(image for image in images if image not in paired)]
    found = divide(listing, layout, images, list(paired.values()))
    for name, part in found.items():
        own = sorted(images[i] for i in part.members)
        if name not in named:
            is_kept = name == "test" or part.is_listed or (name == "val" and "train" not in named)
            own = [image for image in own if is_kept or folder_of(image) in in_use]
            if own or part.is_listed:
                parts[name] = (own, part.problems)
    if named and "train" in parts:
        held_out = {image for name in parts.keys() - {"train"} for image in parts[name][0]}
        parts["train"] = ([i for i in parts["train"][0] if i not in held_out], parts["train"][1])
    return parts


def _report_lost(
    layout: Layout,
    parts: dict[str, tuple[list[str], list[Problem]]],
    paired: dict[str, str],
    lost: list[str],
) -> None:
    """A label whose image is gone would otherwise drop out of scoring unseen."""
    lost = [file for file in lost if file not in layout.used and is_label_file(file)]
    layout.leave_out(lost, "label file", "without an image")
    for own, problems in parts.values() if lost else []:
        folders = {folder_of(paired[i]): folder_of(i) for i in own if i in paired}
        for file in lost:
            if folders.get(folder := folder_of(file), folder) != folder:
                message = f"{folders[folder]} lacks its image; restore it or delete this"
                problems.append(Problem(file, "", message, "error"))
                layout.used[file] = "label file"


def _read(
    listing: Listing,
    name: str,
    images: list[str],
    problems: list[Problem],
    paired: dict[str, str],
    classes: Classes,
    pose: Pose | None,
    home: str,
) -> RawSplit:
    raw = RawSplit(dict(classes.category_ids), problems=list(problems))
    raw.probes = listing.probe_all(images)
    lines = LineReader(raw, pose)
    stems_differ = len(set(map(stem_of, images))) == len(images)
    for image, size in zip(images, raw.probes, strict=True):
        image_id = stem_of(image) if stems_differ else os.path.relpath(image, home)
        raw.add_image(image, image_id, paired.get(image, home))
        if image in paired and not isinstance(size, str):
            lines.read(paired[image], classes.labels_for(paired[image]), size)
    lines.finish()

    labelled = {folder_of(image) for image in images if image in paired}
    raw.labelled = bool(labelled)
    if images and not labelled and name != "test":
        example = f"{stem_of(images[0])}.txt"
        message = f"no image of the {name} split has a label file, such as {example}"
        raw.problems.append(Problem(folder_of(images[0]), "", message, "error"))
    for folder, count in Counter(map(folder_of, images)).items() if labelled else []:
        if folder not in labelled and not _BACKGROUNDS.search(name_of(folder)):
            message = f"none of its {count:,} images has a label file, so all are backgrounds"
            raw.problems.append(Problem(folder, "", message))
    return raw
