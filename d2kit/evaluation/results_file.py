"""COCO results files: writing them in a dataset's own ids, and reading them back."""

import logging
import os
from collections import defaultdict
from pathlib import Path

import msgspec

from ..data.cleaning import class_name
from ..data.records import Split
from ..ops import segmentations
from ..utils.errors import UserError
from ..utils.files import read_json
from .scoring import Result

logger = logging.getLogger(__name__)


class _Entry(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    score: float
    bbox: tuple[float, float, float, float] | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    # `d2kit predict` knows no dataset's ids, so it names the file and the class too.
    file_name: str | None = None
    category_name: str | None = None


def with_original_ids(split: Split, results: list[Result]) -> list[Result]:
    """Detections of a class that the split does not list have no id, and are left out."""
    ids = [split.category_ids.get(name) for name in split.classes]
    return [
        {**r, "image_id": split.image_ids[r["image_id"]], "category_id": ids[r["category_id"]]}
        for r in results
        if ids[r["category_id"]] is not None
    ]


def read_results(path: Path, split: Split) -> list[Result]:
    images = {_loose(key): i for i, key in enumerate(split.image_ids)}
    images |= {str(key): i for i, key in enumerate(split.image_ids)}
    labels = {name: i for i, name in enumerate(split.classes)}
    label_of_id = {str(key): labels[name] for name, key in split.category_ids.items()}
    entries = read_json(path, list[_Entry])
    names = {entry.file_name for entry in entries if entry.file_name is not None}
    by_file = _by_file(names, split.files)
    if others := names - by_file.keys() if by_file else set():
        logger.warning(f"{len(others)} files, such as {min(others)}, are not in the scored split.")

    results = []
    for number, entry in enumerate(entries):
        where = f"{path}: result {number}"
        if entry.file_name in others:
            continue
        if entry.file_name is not None:
            image = by_file.get(entry.file_name)
        else:
            image = images.get(str(entry.image_id), images.get(_loose(entry.image_id)))
        if image is None:
            raise UserError(
                f"{where}: image {entry.file_name or entry.image_id!r} is not in the scored split, "
                f"whose ids are such as {split.image_ids[0]!r}"
            )
        if entry.category_name is not None:
            label = labels.get(class_name(entry.category_name))
            if label is None:
                continue
        elif (label := label_of_id.get(str(entry.category_id))) is None:
            raise UserError(
                f"{where}: category {entry.category_id} is not among {split.category_ids}"
            )
        result: Result = {"image_id": image, "category_id": label, "score": entry.score}
        if entry.bbox is not None:
            result["bbox"] = list(entry.bbox)
        if len(entry.segmentation):
            result |= _mask(entry.segmentation, *split.sizes[image].tolist(), where=where)  # type: ignore[misc]
        if not result.keys() & {"bbox", "segmentation"}:
            raise UserError(f"{where}: has neither 'bbox' nor 'segmentation'")
        results.append(result)
    return results


def _loose(image_id: int | str) -> str:
    """The same for 12 and "000012"."""
    return str(image_id).lstrip("0")


def _by_file(names: set[str], files: list[str]) -> dict[str, int]:
    """The image of each predicted file: one of its base name, and each the other's likest path."""

    def likest(path: str, others: list[str]) -> str:
        return max(others, key=lambda other: len(os.path.commonprefix([path[::-1], other[::-1]])))

    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, paths in enumerate((sorted(names), files)):
        for path in paths:
            groups[os.path.basename(path)][side].append(path)
    index = {file: i for i, file in enumerate(files)}
    return {
        name: index[file]
        for predicted, known in groups.values()
        for name in (predicted if known else [])
        if likest(file := likest(name, known), predicted) == name
    }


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
