"""What became of every image, label file, split list and class list under a dataset's folder."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from .formats import coco, csv_boxes, cvat, label_studio, labelme, voc, yolo_description, yolo_lines
from .formats.class_lists import is_class_list
from .formats.layout import Layout, Reason
from .formats.listing import Listing, fold, folder_of, head, stem_of, suffix_of
from .formats.split_lists import LIST_SUFFIXES
from .formats.split_names import is_split_name
from .images import IMAGE_SUFFIXES
from .raw import RawSplit
from .records import Problem

KINDS = ("image", "label file", "split list", "class list")
_WHY_NO_IMAGE = dict.fromkeys(("COCO", "CVAT", "Label Studio", "CSV"), "in no label file")
_WHY_NO_IMAGE["YOLO"] = "in none of the splits' folders or lists, or in a folder without labels"
_NAMED = 20  # files in one warning
_TESTS = [
    ("COCO", (".json",), coco.is_label_file),
    ("labelme", (".json",), labelme.is_label_file),
    ("Label Studio", (".json",), label_studio.is_label_file),
    ("VOC", (".xml",), voc.is_label_file),
    ("CVAT", (".xml",), cvat.is_label_file),
    ("CSV", csv_boxes.SUFFIXES, csv_boxes.is_label_file),
    ("YOLO", (".txt",), yolo_lines.is_label_file),
]
_OTHER_IMAGES = (
    ".dcm",
    ".nii",
    ".dng",
    ".cr2",
    ".nef",
    ".arw",
    ".exr",
    ".svs",
    ".czi",
    ".nd2",
    ".tga",
)
_BOX_WORDS = re.compile(rb"(?i)bbox|bndbox|box2d|bounding.?box|x_?min|\"regions\"|\"coordinates\"")
_OF_RESULTS = re.compile(rb'"(score|AP50|format_version)"|bbox/AP')


@dataclass
class Account:
    used: Counter[str]  # by kind
    unused: dict[str, Reason]

    def warnings(self, root: str) -> list[Problem]:
        """One for each reason in each folder of ``root``."""
        groups: dict[tuple[Reason, str], list[str]] = defaultdict(list)
        tops = {file: _top(file, root) for file in self.unused}
        by_folder = len(set(tops.values())) <= _NAMED
        for file, reason in self.unused.items():
            if not reason.is_harmless:
                groups[reason, tops[file] if by_folder else ""].append(file)
        return [summary(reason, files) for (reason, _), files in groups.items()]

    def notes(self) -> list[Problem]:
        """The files that are not used, though nothing is lost by it."""
        groups: dict[Reason, list[str]] = defaultdict(list)
        for file, reason in self.unused.items():
            if reason.is_harmless:
                groups[reason].append(file)
        return [summary(reason, files) for reason, files in groups.items()]


def _top(file: str, root: str) -> str:
    return folder_of(file).removeprefix(root).lstrip("/").partition("/")[0]


def summary(reason: Reason, files: list[str]) -> Problem:
    if len(files) == 1:
        return Problem(files[0], reason.kind, f"not used, {reason.text}")
    folder = os.path.commonpath(files)
    names = ", ".join(file[len(folder) + 1 :] for file in files[:_NAMED])
    more = f" and {len(files) - _NAMED:,} more" if len(files) > _NAMED else ""
    record = f"{len(files):,} {reason.kind}s"
    return Problem(folder, record, f"not used, {reason.text}: {names}{more}")


def make_account(
    listing: Listing, layout: Layout, raws: Iterable[RawSplit], format: str
) -> Account:
    kinds: dict[str, str] = {}
    for raw in raws:
        kinds.update(dict.fromkeys(raw.sources, "label file"))
        for image in raw.files if raw.more_sources else []:
            kinds.update(dict.fromkeys(raw.more_sources.get(image, []), "label file"))
        kinds.update(dict.fromkeys(raw.files, "image"))
    kinds |= layout.used
    files = listing.files
    others = [file for file in files if file not in kinds]
    stems = {fold(stem_of(image)) for image in listing.images} if others else set()
    reasons = ((f, layout.left_out.get(f) or _reason(f, format, stems)) for f in others)
    unused = {file: reason for file, reason in reasons if reason}
    for folder in listing.outputs:
        unused[folder] = Reason("folder", "as d2kit wrote it as a dataset; give it to --data")
    for error in listing.unreadable:
        unused[str(error.filename)] = Reason("folder", f"as it cannot be read ({error.strerror})")
    listed = set(files)
    used = Counter(kind for file, kind in kinds.items() if file in listed or os.path.isfile(file))
    return Account(used, unused)


def _reason(file: str, format: str, image_stems: set[str]) -> Reason | None:
    """Why a file that no reader has claimed is not used. None if it is another program's."""
    suffix = suffix_of(file)
    if suffix in IMAGE_SUFFIXES:
        return Reason(
            "image", _WHY_NO_IMAGE.get(format, "without a label file, which a background needs too")
        )
    if suffix in _OTHER_IMAGES:
        return Reason("image", "of a type that cannot be read; save it as PNG or TIFF")
    for name, suffixes, is_label_file in _TESTS:
        if suffix in suffixes and is_label_file(file):
            if name == format:
                return Reason("label file", "of no image in any split")
            text = f"of the {name} format in {format} data; give its folder to a further --data"
            return Reason("label file", text)
    if is_class_list(file):
        return Reason("class list", "as the labels name their classes", is_harmless=True)
    if suffix in yolo_description.SUFFIXES and yolo_description.is_description(file):
        return Reason("class list", "as another file describes the data", format != "YOLO")
    if suffix in LIST_SUFFIXES:
        lines = head(file).decode(errors="replace").replace("\\", "/").splitlines()[:5]
        names = (fold(line.strip().rpartition("/")[2]) for line in lines)
        if any(name in image_stems or stem_of(name) in image_stems for name in names) or (
            is_split_name(stem_of(file)) and suffix != ".csv"
        ):
            return Reason("split list", "as the splits are given in another way")
    is_text = suffix in (".json", ".jsonl", ".geojson", ".xml", ".txt", ".csv", ".tsv")
    start = head(file) if is_text and suffix != ".txt" else b""
    is_label = _BOX_WORDS.search(start) and not _OF_RESULTS.search(start)
    is_named_after_image = fold(stem_of(file)).removesuffix("_seg") in image_stems
    if is_label or (is_named_after_image and (is_text or suffix in (".npy", ".mat"))):
        return Reason("label file", "of no image in any split, or of a format that is not read")
    return None
