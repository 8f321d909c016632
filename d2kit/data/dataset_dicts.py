"""Detectron2's dataset dicts of a run's splits, for its own mappers and evaluators."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog, load_proposals_into_dataset

from ..config.tasks import Task, task_of
from ..utils.compat import local_path
from ..utils.errors import UserError
from ..utils.pickles import read_arrays
from . import catalog
from .mappers import Record
from .records import Split

_SCRATCH = "d2kit_scratch"


def metadata_of(cfg: CfgNode, name: str) -> dict[str, Any]:
    """What the catalogue knows of a split. It knows nothing of those of ``--data``."""
    return {} if cfg.DATASETS.PATH else MetadataCatalog.get(name).as_dict()


def training_dicts(cfg: CfgNode, split: Split) -> list[Record]:
    """One for each image of ``split``, which joins the training datasets and may be filtered."""
    if cfg.DATASETS.PATH:
        return _checked(cfg, "train", catalog.to_dicts(split), _proposal_files(cfg, "TRAIN")[0])
    pairs = zip(cfg.DATASETS.TRAIN, _proposal_files(cfg, "TRAIN"), strict=True)
    return _as_in(split, [own for name, file in pairs for own in _registered(cfg, name, file)])


def scored_dicts(cfg: CfgNode, name: str, split: Split) -> list[Record]:
    names = cfg.DATASETS.TEST_SPLITS if cfg.DATASETS.PATH else cfg.DATASETS.TEST
    file = _proposal_files(cfg, "TEST")[names.index(name)]
    if cfg.DATASETS.PATH:
        return _checked(cfg, name, catalog.to_dicts(split), file)
    records = _as_in(split, _registered(cfg, name, file))
    rows = zip(records, split.image_ids, split.sizes.tolist(), strict=True)
    return [record | {"image_id": i, "height": h, "width": w} for record, i, (h, w) in rows]


def _as_in(split: Split, records: list[Record]) -> list[Record]:
    """The records of a split's images, in its order. A dataset may shuffle whenever it is read."""
    by_file = defaultdict(list)
    for record in reversed(records):
        by_file[str(record["file_name"])].append(record)
    try:
        return [by_file[file].pop() for file in split.files]
    except IndexError:
        raise UserError("A registered dataset gives other images each time it is read") from None


def _registered(cfg: CfgNode, name: str, proposal_file: str) -> list[Record]:
    classes = metadata_of(cfg, name).get("thing_classes")
    if (
        classes
        and task_of(cfg) != Task.SEMANTIC
        and list(map(str, classes)) != cfg.DATASETS.CLASSES
    ):
        raise UserError(
            f"{name}: Detectron2's mappers and evaluators number classes by position, so its "
            f"thing_classes must be the model's, in order: {cfg.DATASETS.CLASSES}"
        )
    catalog.check_name(name)
    if catalog.standard_location(name) and not task_of(cfg).has_stuff:
        records = catalog.to_dicts(catalog.load_split(name))  # with the split's own file names
    else:
        records = catalog.registered_dicts(name)
    return _checked(cfg, name, records, proposal_file)


def _checked(cfg: CfgNode, name: str, records: list[Record], proposal_file: str) -> list[Record]:
    task = task_of(cfg)
    if task.has_stuff and not all("sem_seg_file_name" in record for record in records):
        raise UserError(
            f"The split {name} has no label images for {task.value}. Register datasets with "
            "sem_seg_file_name and stuff_classes, and name them in DATASETS.TRAIN and TEST."
        )
    if not proposal_file:
        return records
    path = local_path(proposal_file)
    read_arrays(Path(path))  # Detectron2 would run any code in it.
    try:
        return load_proposals_into_dataset([dict(record) for record in records], path)
    except KeyError as error:
        raise UserError(f"{proposal_file}: has no proposals for {name}: it lacks {error}") from None


def _proposal_files(cfg: CfgNode, stage: str) -> Sequence[str]:
    """One for each split of the stage "TRAIN" or "TEST"; empty ones where none are used."""
    of_folder = ["train"] if stage == "TRAIN" else cfg.DATASETS.TEST_SPLITS
    names = of_folder if cfg.DATASETS.PATH else cfg.DATASETS[stage]
    if not cfg.MODEL.LOAD_PROPOSALS:
        return [""] * len(names)
    files = cfg.DATASETS[f"PROPOSAL_FILES_{stage}"]
    if len(files) != len(names):
        raise UserError(f"DATASETS.PROPOSAL_FILES_{stage} must name a file for each of {names}")
    return files


@contextmanager
def in_catalog(records: list[Record], metadata: dict[str, Any]) -> Iterator[str]:
    """A passing name for a dataset. Detectron2 writes to the metadata, and caches by the name."""
    DatasetCatalog.register(_SCRATCH, lambda: records)
    MetadataCatalog.get(_SCRATCH).set(**metadata | {"name": _SCRATCH})
    try:
        yield _SCRATCH
    finally:
        DatasetCatalog.remove(_SCRATCH)
        MetadataCatalog.remove(_SCRATCH)
