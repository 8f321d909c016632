"""YOLO text labels, boxes and polygons, described by data.yaml or classes.txt."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from ...utils.errors import UserError
from ...utils.files import parse_yaml, read_bytes, read_text
from ..cleaning import RawSplit, class_name
from ..images import list_files, probe_all
from ..records import Problem
from .layout import ImageFinder, Readers, split_of

_NOT_LABELS = ("classes.txt", "labels.txt")


def find(path: Path) -> Readers:
    description = _description_file(path)
    if description is None:
        return {}
    home = description.parent if path.is_file() else path
    spec = _read_description(description)
    classes = _classes(description, spec)
    members: dict[str, list[Path]] = {}
    for key, value in spec.items():
        if key.isalpha() and (name := split_of(Path(key))) and value not in ("", "null", "~"):
            entries = value if isinstance(value, list) else [value]
            located = [_locate(description, spec, str(entry)) for entry in entries]
            # Templates often name a test folder that was never made.
            if name != "test" or all(p.exists() for p in located):
                members[name] = [image for p in located for image in _images(description, key, p)]
    if not members:
        for image in list_files(home):
            members.setdefault(split_of(image.parent.relative_to(home)) or "train", []).append(
                image
            )
    return {
        name: partial(_read, description, images, classes, "kpt_shape" in spec, name == "test")
        for name, images in members.items()
    }


def _description_file(path: Path) -> Path | None:
    if path.is_file():
        return path if path.suffix.lower() in (".yaml", ".yml") else None
    files = [
        file
        for file in sorted([*path.glob("[!.]*.yaml"), *path.glob("[!.]*.yml")])
        if file.stem in ("data", "dataset") or re.search(rb"names\W*:", read_bytes(file))
    ]
    files = [f for f in files if f.stem == "data"] or files
    if len(files) > 1:
        raise UserError(f"{path}: {files[0].name} and {files[1].name} both list classes; give one")
    lists = [path / "classes.txt", *path.glob("*/classes.txt")]
    return next((f for f in [*files, *lists] if f.is_file()), None)


def _read_description(file: Path) -> dict[str, Any]:
    text = read_text(file)
    if file.suffix == ".txt":
        return {"names": text.strip().splitlines()}
    # Every value stays text: a class called "no" or "007" keeps its name.
    spec = parse_yaml(text, file, yaml.BaseLoader)
    if not isinstance(spec, dict):
        raise UserError(f"{file}: must hold the keys 'names', 'train' and 'val'")
    return spec


def _classes(file: Path, spec: dict[str, Any]) -> dict[str, int | str]:
    names = spec.get("names")
    if isinstance(names, list):
        names = {str(i): name for i, name in enumerate(names)}
    if not (isinstance(names, dict) and names and all(key.isdecimal() for key in names)):
        raise UserError(f"{file}: 'names' must list the classes, or map their numbers to them")
    classes: dict[str, int | str] = {class_name(names[k]): int(k) for k in sorted(names, key=int)}
    if len(classes) < len(names):
        raise UserError(f"{file}: two classes in 'names' have the same name")
    if str(spec.get("nc", len(names))) != str(len(names)):
        raise UserError(f"{file}: 'nc' is {spec['nc']}, but 'names' has {len(names)} classes")
    return classes


def _locate(file: Path, spec: dict[str, Any], entry: str) -> Path:
    """A split's folder or list. The dataset may have moved since the paths were written."""
    root = file.parent / str(spec.get("path", "")).replace("\\", "/")
    relative = Path(entry.replace("\\", "/"))
    tails = [Path(*relative.parts[i:]) for i in range(len(relative.parts))]
    local = [
        file.parent / tail for tail in tails if not tail.is_absolute() and ".." not in tail.parts
    ]
    # A shortened path must still name the split, or it would take in the other splits' images.
    local = [p for p in local if split_of(p.relative_to(file.parent)) == split_of(relative)]
    candidates = [*local[:1], root / relative, *local[1:]]
    return next((p for p in candidates if p.exists()), root / relative)


def _images(description: Path, key: str, path: Path) -> list[Path]:
    if path.is_dir():
        return list_files(path / "images" if (path / "images").is_dir() else path)
    if not path.is_file():
        raise UserError(f"{description}: '{key}' names {path}, which does not exist")
    locate = ImageFinder([path.parent, description.parent])
    return [Path(locate(line.strip())) for line in read_text(path).splitlines() if line.strip()]


def _label_file(image: Path) -> Path:
    before, found, after = str(image).rpartition(f"{os.sep}images{os.sep}")
    beside = image.with_suffix(".txt")
    parallel = Path(before, "labels", after).with_suffix(".txt") if found else beside
    return beside if beside.is_file() and not parallel.is_file() else parallel


def _read(
    description: Path,
    images: list[Path],
    classes: dict[str, int | str],
    keypoints: bool,
    labels_optional: bool,
) -> RawSplit:
    images = list(dict.fromkeys(images))
    raw = RawSplit(classes)
    raw.probes = probe_all(list(map(str, images)))
    labels = {number: i for i, number in enumerate(classes.values())}
    label_files = [_label_file(image) for image in images]
    stems_differ = len({image.stem for image in images}) == len(images)
    for image, file, size in zip(images, label_files, raw.probes, strict=True):
        image_id = image.stem if stems_differ else os.path.relpath(image, description.parent)
        raw.add_image(image, image_id, file)
        if isinstance(size, str) or not file.is_file():
            continue
        record = ""
        try:
            for number, line in enumerate(read_text(file).splitlines(), 1):
                record = f"line {number}"
                if fields := line.partition("#")[0].split():
                    label, box, mask = _object(fields[:5] if keypoints else fields, labels, size)
                    raw.add_object(record, label, box, mask=mask)
        except UserError as error:
            raw.problems.append(Problem.of(file, error, record))

    raw.labelled = any(file.is_file() for file in label_files)
    if images and not raw.labelled and not labels_optional:
        message = f"no image of this split has a label file, such as {label_files[0]}"
        raw.problems.append(Problem(str(description), "", message, "error"))
    raw.problems += _without_image(images, label_files)
    return raw


def _without_image(images: list[Path], label_files: list[Path]) -> list[Problem]:
    """A label whose image is gone would otherwise drop out of scoring unseen."""
    problems = []
    pairs = {(image.parent, file.parent) for image, file in zip(images, label_files, strict=True)}
    for image_folder, label_folder in sorted(pairs):
        if image_folder != label_folder:
            stems = {image.stem for image in list_files(image_folder)}
            problems += [
                Problem(
                    str(file),
                    "",
                    f"{image_folder} lacks its image; restore it or delete this",
                    "error",
                )
                for file in sorted(label_folder.glob("[!.]*.txt"))
                if file.stem not in stems and file.name not in _NOT_LABELS
            ]
    return problems


def _object(
    fields: list[str], labels: dict[int | str, int], size: tuple[int, int]
) -> tuple[int, np.ndarray, bytes]:
    """The label, XYXY box and mask of one line."""
    try:
        number, *values = map(float, fields)
    except ValueError:
        line = " ".join(fields)[:60]
        raise UserError(f"expected numbers such as 0.5, separated by spaces: {line!r}") from None
    if not number.is_integer() or int(number) not in labels:
        raise UserError(f"class {fields[0]} is not among the {len(labels)} in 'names'")
    if len(values) < 4 or len(values) % 2:
        raise UserError(f"{len(fields)} numbers are neither 'class cx cy w h' nor a polygon")
    if max(values) > 2:
        raise UserError("coordinates must be fractions of the image's size, not pixels")
    points = np.reshape(values, (-1, 2)) * size[::-1]
    if len(points) == 2:
        box = np.concatenate([points[0] - points[1] / 2, points[0] + points[1] / 2])
        return labels[int(number)], box.round(2), b""
    points = points.round(2)
    mask = msgspec.json.encode([points.ravel().tolist()])
    return labels[int(number)], np.concatenate([points.min(0), points.max(0)]), mask
