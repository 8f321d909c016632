"""The 2018 WAD video segmentation data, split by video."""

import hashlib
import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from ...utils.files import read_text
from ..images import list_files
from ..raw import RawSplit
from ..records import Kind, Problem
from . import wad_index
from .layout import Layout, Readers
from .listing import Listing

_VAL_SHARE = 1 / 8  # the APN paper's 35K / 5K


def find(listing: Listing) -> Layout | None:
    root = Path(listing.root)
    if listing.given or not (found := readers(root)):
        return None
    lists = dict.fromkeys(map(str, root.glob("train_video_list/*.txt")), "split list")
    return Layout(found, lists, is_sure=True)


def readers(path: Path) -> Readers:
    if not (path / "train_color").is_dir():
        return {}
    members, problems = _split_by_video(path)
    found: Readers = {
        name: partial(_read, path, stems, problems if name == "train" else [])
        for name, stems in members.items()
        if stems
    }
    if (path / "test").is_dir():
        found["test"] = partial(_read_test, path)
    return found


def _split_by_video(root: Path) -> tuple[dict[str, list[str]], list[Problem]]:
    """Whole videos, both cameras together, in a fixed pseudo-random order fill the val split."""
    stems = {name[:-4] for name in os.listdir(root / "train_color") if name.endswith(".jpg")}
    stems = {stem for stem in stems if not stem.startswith(".")}
    stems |= {
        f.name.removesuffix("_instanceIds.png") for f in root.glob("train_label/[!.]*Ids.png")
    }
    problems = []
    video_at: dict[str, str] = {}  # by time stamp, which the two cameras share
    for listing in sorted(root.glob("train_video_list/[!.]*.txt")):
        video = re.sub(r"_cam_\d+", "", listing.stem)
        for number, line in enumerate(read_text(listing).splitlines(), 1):
            if match := re.search(r"([^\\/\t]+)\.jpg", line):
                video_at.setdefault(match[1].partition("_Camera")[0], video)
                if match[1] not in stems:
                    message = f"{match[1]} is listed, but has neither image nor label; left out"
                    problems.append(Problem(str(listing), f"line {number}", message))

    videos = defaultdict(list)
    for stem in sorted(stems):
        # A frame that no list names goes with the others of its minute.
        videos[video_at.get(stem.partition("_Camera")[0], stem[:11])].append(stem)
    members: dict[str, list[str]] = {"train": [], "val": []}
    order = sorted(videos, key=lambda video: hashlib.sha256(video.encode()).digest())
    for video in order:
        wanted = len(members["val"]) < _VAL_SHARE * len(stems) and video != order[-1]
        members["val" if wanted else "train"] += videos[video]
    return {name: sorted(chosen) for name, chosen in members.items()}, problems


def _read(root: Path, stems: list[str], problems: list[Problem]) -> RawSplit:
    pairs = [
        (f"{root}/train_color/{stem}.jpg", f"{root}/train_label/{stem}_instanceIds.png")
        for stem in stems
    ]
    frames = wad_index.index(root, pairs)
    raw = RawSplit(dict(wad_index.CLASSES), masks_trusted=True, problems=list(problems))
    raw.probes = [frame.image for frame in frames]
    labels = {class_id: i for i, class_id in enumerate(wad_index.CLASSES.values())}
    for stem, (image, label_file), frame in zip(stems, pairs, frames, strict=True):
        raw.add_image(image, stem, label_file, frame.label_size)
        if frame.fault:
            raw.problems.append(Problem(label_file, "", frame.fault, "error"))
        for i in frame.instances:
            kind = Kind.IGNORE if i.class_id == wad_index.IGNORED else Kind.OBJECT
            label = labels.get(i.class_id, 0)
            raw.add_object(f"value {i.value}", label, i.box, kind, i.mask, i.area)
    return raw


def _read_test(root: Path) -> RawSplit:
    raw = RawSplit(dict(wad_index.CLASSES), labelled=False)
    for image in list_files(root / "test"):
        raw.add_image(image, image.stem, root / "test")
    return raw
