"""COCO results files: writing them in a dataset's own ids, and reading them back."""

import logging
import os
from collections import Counter
from pathlib import Path

import msgspec

from ..data.folders import Folder
from ..data.raw import class_name
from ..data.records import Split
from ..inference.provenance import Provenance
from ..ops import segmentations
from ..utils.errors import UserError, nearest
from ..utils.files import read_json, valid_text
from .file_matching import match_files
from .scoring import Result
from .shifted_ids import check_category_ids, check_image_ids

logger = logging.getLogger(__name__)


class _Entry(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    keypoints: list[float] | None = None
    # `d2kit predict` knows no dataset's ids, so it names the file and the class too.
    file_name: str | None = None
    category_name: str | None = None


def with_original_ids(split: Split, results: list[Result]) -> list[Result]:
    """Detections of a class that the split does not list have no id, and are left out."""
    ids = [split.category_ids.get(name) for name in split.classes]
    images = [valid_text(key) if isinstance(key, str) else key for key in split.image_ids]
    return [
        {**r, "image_id": images[r["image_id"]], "category_id": ids[r["category_id"]]}
        for r in results
        if ids[r["category_id"]] is not None
    ]


def read_results(
    path: Path, split: Split, folder: Folder, provenance: Provenance | None
) -> list[Result]:
    """The results that concern ``split`` of ``folder``. What is left out or missing is logged."""
    entries: list[_Entry] = read_json(path, list[_Entry])
    by_file = _match_files(path, entries, split, folder, provenance)
    by_id = {_loose(key): i for i, key in enumerate(split.image_ids)}
    by_id |= {valid_text(str(key)): i for i, key in enumerate(split.image_ids)}
    labels = {name: i for i, name in enumerate(split.classes)}
    label_of_id = {str(key): labels[name] for name, key in split.category_ids.items()}

    results = []
    unknown_classes: Counter[str] = Counter()
    for number, entry in enumerate(entries):
        where = f"{path}: result {number}"
        if entry.file_name is None:
            image = _image_of_id(entry.image_id, by_id, split, where)
        elif entry.file_name in by_file:
            image = by_file[entry.file_name]
        else:
            continue
        if entry.category_name is None:
            label = _label_of_id(entry.category_id, label_of_id, split, where)
        elif (name := class_name(entry.category_name)) in labels:
            label = labels[name]
        else:
            unknown_classes[name] += 1
            continue
        shapes = _shapes(entry, split.sizes[image].tolist(), where)
        results.append({"image_id": image, "category_id": label, "score": entry.score, **shapes})

    if unknown_classes:
        _report_classes(path, unknown_classes, split, any_known=bool(results))
    if all(entry.category_name is None for entry in entries):
        check_category_ids(path, results, split)
    if all(entry.file_name is None for entry in entries):
        check_image_ids(path, results, split)
    _report_coverage(path, results, split, provenance, set(by_file.values()))
    return results


def _match_files(
    path: Path, entries: list[_Entry], split: Split, folder: Folder, provenance: Provenance | None
) -> dict[str, int]:
    paths = {entry.file_name: entry.file_name for entry in entries if entry.file_name is not None}
    if provenance is not None:
        paths |= {name: os.path.join(provenance.directory, name) for name in provenance.files}
    by_file = match_files(paths, split.files, folder)
    others = paths.keys() - by_file.keys()
    if others and not by_file:
        raise UserError(
            f"{path}: none of its files, such as {min(others)}, is in the scored split, whose "
            f"images are such as {valid_text(split.files[0])}. Predict on those, or choose "
            "another --split."
        )
    if others:
        logger.warning(
            f"{len(others):,} files, such as {min(others)}, are not in the scored split, "
            "and are left out."
        )
    return by_file


def _image_of_id(image_id: int | str, by_id: dict[str, int], split: Split, where: str) -> int:
    image = by_id.get(str(image_id), by_id.get(_loose(image_id)))
    if image is None:
        raise UserError(
            f"{where}: image {image_id!r} is not in the scored split, whose ids are such as "
            f"{split.image_ids[0]!r}. Use the data's ids, or choose another --split."
        )
    return image


def _loose(image_id: int | str) -> str:
    """The same for 12 and "000012"."""
    return str(image_id).lstrip("0")


def _label_of_id(category_id: int | str, labels: dict[str, int], split: Split, where: str) -> int:
    if str(category_id) not in labels:
        raise UserError(
            f"{where}: category {category_id} is not among {split.category_ids}. Use these ids, "
            "counted from the same number, or give each result a category_name."
        )
    return labels[str(category_id)]


def _report_classes(path: Path, unknown: Counter[str], split: Split, any_known: bool) -> None:
    names = [name for name, _ in unknown.most_common(5)]
    hint = nearest(names[0], split.classes)
    if not any_known:
        raise UserError(
            f"{path}: none of its classes, such as {names}, is among the data's, {split.classes}."
            f"{hint} Correct the names, or score the data that the model was trained for."
        )
    logger.warning(
        f"{unknown.total():,} detections are left out, as the scored split lacks their classes, "
        f"such as {names}.{hint}"
    )


def _report_coverage(
    path: Path,
    results: list[Result],
    split: Split,
    provenance: Provenance | None,
    predicted: set[int],
) -> None:
    """Say so if the score is low because images were not predicted."""
    if provenance is not None and not provenance.complete:
        logger.warning(f"{path} is partial: the job that wrote it stopped early.")
    images = set(range(len(split)))
    without_entries = images - {result["image_id"] for result in results}
    if provenance is not None and (missing := without_entries - predicted):
        cause = "were not predicted"
    elif len(missing := without_entries) > len(split) / 2:
        cause = f"have no entry in {path}"
    else:
        return
    logger.warning(
        f"{len(missing):,} of the {len(split):,} scored images, such as "
        f"{valid_text(split.files[min(missing)])}, {cause}. Their objects count as missed."
    )


def _shapes(entry: _Entry, size: list[int], where: str) -> Result:
    """The entry's "bbox", "segmentation" and "keypoints", as far as it has them."""
    shapes: Result = {}
    if entry.bbox is not None:
        shapes["bbox"] = list(entry.bbox)
    if len(entry.segmentation):
        height, width = size
        shapes |= _mask(entry.segmentation, height, width, where)
    if entry.keypoints:
        shapes["keypoints"] = entry.keypoints
    if not shapes:
        raise UserError(f"{where}: has neither 'bbox' nor 'segmentation' nor 'keypoints'")
    return shapes


def _mask(blob: msgspec.Raw, height: int, width: int, where: str) -> Result:
    try:
        mask = segmentations.parse(bytes(blob))
        if isinstance(mask, segmentations.Rle):
            fills = segmentations.run_lengths(mask).sum() == height * width
            if mask.size != (height, width) or not fills:
                raise ValueError(f"it does not fill the image's size, {[height, width]}")
        return {"segmentation": segmentations.to_rle(mask, height, width)} if mask else {}
    except Exception as error:  # pycocotools raises plain Exception for a bad polygon.
        raise UserError(f"{where}: the segmentation cannot be used ({error})") from None
