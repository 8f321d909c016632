"""Datasets by name: the standard benchmarks, and whatever is in Detectron2's DatasetCatalog."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..ops import segmentations
from ..utils.compat import alias_cityscapes_scripts, for_stock_datasets
from ..utils.errors import UserError, nearest
from ..utils.files import datasets_root
from .cleaning import clean
from .formats import coco, voc, wad, wad_index
from .keypoints import Skeleton
from .raw import RawSplit
from .records import Kind, Split, category_ids
from .survey import survey

_COCO = {
    "coco_2017_train": ("instances_train2017", "train2017"),
    "coco_2017_val": ("instances_val2017", "val2017"),
    "coco_2017_test": ("image_info_test2017", "test2017"),
    "coco_2017_test-dev": ("image_info_test-dev2017", "test2017"),
}
_WAD = ("wad_2018_train", "wad_2018_val", "wad_2018_test")
# The other benchmarks that Detectron2 registers and reads.
_BUILT_IN = re.compile(
    r"(?:keypoints_)?(coco|lvis|cityscapes|ade20k)_(201[47]|v0\.5|v1|fine|sem_seg)_"
)


def standard_location(name: str) -> Path | None:
    """The file or folder that a standard name needs; None for any other name."""
    family, _, rest = name.partition("_")
    year, _, split = rest.partition("_")
    if name in _COCO:
        return datasets_root() / "coco" / "annotations" / f"{_COCO[name][0]}.json"
    if name in _WAD:
        return datasets_root() / "wad" / ("test" if split == "test" else "train_color")
    if family == "voc" and year in ("2007", "2012") and name in DatasetCatalog:
        return datasets_root() / f"VOC{year}" / "ImageSets" / "Main" / f"{split}.txt"
    return None


def how_to_get(name: str) -> str:
    """What to do for the data of a standard name."""
    family = "coco-test" if name.startswith("coco_2017_test") else name.partition("_")[0]
    return "see datasets/README.md" if family == "wad" else f"run `d2kit download {family}`"


def check_name(name: str) -> None:
    """Refuse a name that is unknown, or whose data is not on disk."""
    if name not in DatasetCatalog:
        raise UserError(
            f"No dataset is registered as {name}.{nearest(name, DatasetCatalog.list())}"
        )
    location = standard_location(name)
    if location is not None and not location.exists():
        raise UserError(
            f"{name} needs {location}. Set DETECTRON2_DATASETS, {how_to_get(name)}, "
            "or give your own data with --data."
        )


def load_split(name: str) -> Split:
    check_name(name)
    location = standard_location(name)
    if location is None:
        built_in = _BUILT_IN.match(name)
        return clean(_from_catalog(name), built_in[1] if built_in else "")
    if name in _COCO:
        return clean(coco.read(location, [location.parents[1] / _COCO[name][1]]), "coco")
    family, year, split = name.split("_")
    if family == "voc":
        return clean(voc.read_standard(location.parents[2], split), f"voc{year}")
    readers = wad.readers(location.parent)
    if split not in readers:
        raise UserError(f"{location.parent}: {name} needs train_color/ with at least two videos")
    return clean(readers[split](), "wad")


def register_dataset(name: str, path: str | Path) -> list[str]:
    """Register a folder's splits as ``name_train``, ``name_val`` and so on, and return the names.

    They serve d2kit and stock Detectron2 alike.
    """
    found = survey([path], needed=())
    found.announce()
    splits = found.splits
    ids = category_ids(list(splits.values()))
    names = [f"{name}_{split}" for split in splits]
    for full_name, split in zip(names, splits.values(), strict=True):
        if full_name in DatasetCatalog:
            raise UserError(f"A dataset is already registered as {full_name}; use another name")
        DatasetCatalog.register(full_name, partial(to_dicts, split))
        MetadataCatalog.get(full_name).set(
            thing_classes=split.classes,
            thing_dataset_id_to_contiguous_id={key: i for i, key in enumerate(ids)},
            evaluator_type="coco",
            **keypoint_metadata(split.skeleton),
        )
    return names


def keypoint_metadata(skeleton: Skeleton) -> dict[str, Any]:
    names = list(skeleton.names)
    pairs = [(names[a], names[b]) for a, b in enumerate(skeleton.mirrored) if a < b]
    return {"keypoint_names": names, "keypoint_flip_map": pairs} if names else {}


def _skeleton_of(metadata: Any) -> Skeleton:
    skeleton = Skeleton.named(names := list(metadata.get("keypoint_names", [])))
    if (pairs := metadata.get("keypoint_flip_map")) is None:
        return skeleton
    opposite = dict(pairs) | {b: a for a, b in pairs}
    if not opposite.keys() <= set(names):
        raise UserError(f"{metadata.name}: keypoint_flip_map must pair names of keypoint_names")
    return replace(skeleton, mirrored=tuple(names.index(opposite.get(n, n)) for n in names))


def to_dicts(split: Split) -> list[dict[str, Any]]:
    """Detectron2's standard dataset dicts. An ignore region is a crowd of every class."""
    split.raise_errors()
    records = []
    for i, (height, width) in enumerate(split.sizes.tolist()):
        annotations = []
        for j in split.objects(i):
            common = {
                "bbox": split.boxes[j].tolist(),
                "bbox_mode": BoxMode.XYXY_ABS,
                "area": float(split.areas[j]),
                "iscrowd": int(split.kinds[j] >= Kind.CROWD),
                "difficult": int(split.kinds[j] == Kind.DIFFICULT),
            }
            if mask := split.masks[j]:
                common["segmentation"] = _for_detectron2(mask, height, width)
            if split.skeleton:
                common["keypoints"] = split.keypoints[j].ravel().tolist()
            ignored = split.kinds[j] == Kind.IGNORE
            labels = range(len(split.classes)) if ignored else [int(split.labels[j])]
            annotations += [{**common, "category_id": label} for label in labels]
        record = {"file_name": split.files[i], "image_id": split.image_ids[i]}
        records.append({**record, "height": height, "width": width, "annotations": annotations})
    return records


def _for_detectron2(blob: bytes, height: int, width: int) -> Any:
    """Polygons, or RLE in the compressed form, which is the only one that Detectron2 reads."""
    mask = segmentations.parse(blob)
    if not isinstance(mask, segmentations.Rle):
        return msgspec.json.decode(blob)
    rle = segmentations.to_rle(mask, height, width)
    counts = rle["counts"]
    return {
        "size": [height, width],
        "counts": counts if isinstance(counts, str) else counts.decode(),
    }


def registered_dicts(name: str) -> list[dict[str, Any]]:
    try:
        if str(MetadataCatalog.get(name).get("evaluator_type")).startswith("cityscapes"):
            alias_cityscapes_scripts()
        with for_stock_datasets():
            return DatasetCatalog.get(name)
    except ModuleNotFoundError as error:
        raise UserError(f"{name} is read by a package that is missing: {error.name}") from None
    except (FileNotFoundError, AssertionError) as error:
        if not _BUILT_IN.match(name):
            raise
        raise UserError(
            f"{name} is not on disk as Detectron2 expects it ({error}). Set DETECTRON2_DATASETS, "
            "or give your own data with --data."
        ) from None


def _from_catalog(name: str) -> RawSplit:
    records, metadata = registered_dicts(name), MetadataCatalog.get(name)
    used = [int(a.get("category_id", 0)) for r in records for a in r.get("annotations", [])]
    classes = metadata.get("thing_classes") or [str(i) for i in range(max(used, default=0) + 1)]
    original = {v: k for k, v in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    if metadata.get("evaluator_type") == "lvis" and not original:
        original = {i: i + 1 for i in range(len(classes))}
    if used and not 0 <= min(used) <= max(used) < len(classes):
        raise UserError(f"{name}: category_id must be in 0..{len(classes) - 1}, as thing_classes")
    # Roboflow's unused parent category often has a class's name. They are one, under the used id.
    uses, ids = Counter(used), {}
    for i in sorted(range(len(classes)), key=lambda i: (uses[i], -i)):
        ids[str(classes[i])] = original.get(i, i)
    raw = RawSplit({str(c): ids[str(c)] for c in classes})
    positions = {own: i for i, own in enumerate(raw.category_ids)}
    raw.labelled = any("annotations" in own or "sem_seg_file_name" in own for own in records)
    raw.skeleton = _skeleton_of(metadata)
    for i, record in enumerate(records):
        try:
            size = (int(record.get("height", 0)), int(record.get("width", 0)))
            raw.add_image(record["file_name"], _plain(record.get("image_id", i)), name, size)
            for number, annotation in enumerate(record.get("annotations", [])):
                _add_annotation(raw, f"record {i}, annotation {number}", annotation)
        except KeyError as error:
            raise UserError(f"{name}: record {i} lacks the key {error}") from None
    raw.labels = [positions[str(classes[label])] for label in raw.labels]
    return raw


def _add_annotation(raw: RawSplit, record: str, annotation: dict[str, Any]) -> None:
    box = [float(value) for value in annotation["bbox"]]
    mode = BoxMode.XYWHA_ABS if len(box) == 5 else BoxMode(annotation["bbox_mode"])
    raw.has_rotated_boxes |= mode == BoxMode.XYWHA_ABS and box[4] != 0
    box = BoxMode.convert(box, mode, BoxMode.XYXY_ABS)
    if len(points := annotation.get("keypoints", ())):
        raw.keypoints[len(raw.owners)] = points
    mask = annotation.get("segmentation")
    if isinstance(mask, dict) and isinstance(mask.get("counts"), bytes):
        mask = {**mask, "counts": mask["counts"].decode()}
    kind = Kind.DIFFICULT if annotation.get("difficult") else Kind.OBJECT
    raw.add_object(
        record,
        int(annotation["category_id"]),
        box,
        Kind.CROWD if annotation.get("iscrowd") else kind,
        msgspec.json.encode(mask, enc_hook=_plain),
        annotation.get("area", np.nan),
    )


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _register_wad() -> None:
    for name in _WAD:
        if name not in DatasetCatalog:
            DatasetCatalog.register(name, lambda name=name: to_dicts(load_split(name)))
            ids = {class_id: i for i, class_id in enumerate(wad_index.CLASSES.values())}
            MetadataCatalog.get(name).set(
                thing_classes=list(wad_index.CLASSES), thing_dataset_id_to_contiguous_id=ids
            )


_register_wad()
