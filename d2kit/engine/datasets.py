"""A run's splits, read and checked, with their classes numbered alike."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..config import Settings
from ..config.tasks import Task, task_of
from ..data import catalog
from ..data.keypoints import Skeleton
from ..data.records import Split, category_ids, concatenate, unify
from ..data.survey import log_warnings, survey
from ..utils.errors import UserError

logger = logging.getLogger(__name__)


@dataclass
class Datasets:
    train: Split | None
    tests: dict[str, Split]
    classes: list[str]
    category_ids: list[int | str]
    held_out: list[str] | None  # the images of a validation split that was made
    summaries: list[str]  # each split's counts, as they are logged

    @property
    def watched(self) -> Split | None:
        """The split that is scored during training."""
        return next((split for split in self.tests.values() if split.labelled), None)

    def digests(self) -> dict[str, str]:
        trained = {"train": self.train.digest()} if self.train else {}
        return trained | {"test": "-".join(split.digest() for split in self.tests.values())}


def load_datasets(
    settings: Settings,
    trains: bool = True,
    held_out: list[str] | None = None,
    registered: dict[str, Split] | None = None,
    own_classes: bool = False,
) -> Datasets:
    """
    Args:
        held_out: the images of a validation split that an earlier run made.
        registered: splits by name, which take the place of the catalogue's.
        own_classes: number the classes as ``settings`` do, and refuse objects of any other.
    """
    if settings["DATASETS.PATH"]:
        train_names, test_names = ["train"] if trains else [], settings["DATASETS.TEST_SPLITS"]
        splits, held_out = _from_folder(settings, [*train_names, *test_names], held_out)
    else:
        train_names = settings["DATASETS.TRAIN"] if trains else []
        test_names, known, held_out = settings["DATASETS.TEST"], registered or {}, None
        splits = {n: known.get(n) or catalog.load_split(n) for n in [*train_names, *test_names]}
        for name, split in splits.items():
            _check_named(name, split)
    if not (train_names if trains else test_names):
        raise UserError(
            "No data is named: give --data DIR, or set DATASETS.TRAIN and DATASETS.TEST"
        )
    summaries = [_announce(name, split) for name, split in splits.items()]

    if own_classes:
        classes, ids = settings["DATASETS.CLASSES"], settings["DATASETS.CATEGORY_IDS"]
    else:
        unified = list(unify(splits).values())
        classes, ids = unified[0].classes, category_ids(unified)
    splits = {name: split.with_classes(classes) for name, split in splits.items()}
    is_rotated = any(split.has_rotated_boxes for split in splits.values())
    if is_rotated and task_of(settings.config()) != Task.ROTATED:
        logger.warning(
            "The data has rotated boxes, and this model sees their upright bounds. Rotated ones "
            "need RotatedAnchorGenerator, RRPN and RROIHeads."
        )
    if not settings["MODEL.KEYPOINT_ON"]:
        splits = _without_keypoints(splits)
    train = _trainable([splits[name] for name in train_names], settings) if trains else None
    tests = {name: splits[name] for name in test_names}
    return Datasets(train, tests, classes, ids, held_out, summaries)


def _from_folder(
    settings: Settings, names: Sequence[str], held_out: list[str] | None
) -> tuple[dict[str, Split], list[str] | None]:
    found = survey([settings["DATASETS.PATH"], *settings["DATASETS.MORE_PATHS"]], names, held_out)
    found.announce()
    held_out = found.held_out if "val" in names else None
    if held_out:
        logger.info(f"The data has no validation split: {len(held_out)} images make one.")
    return {name: found.splits[name] for name in names}, held_out


def _check_named(name: str, split: Split) -> None:
    split.raise_errors()
    if not len(split):
        raise UserError(f"The split {name} has no images")
    log_warnings(split.problems)


def _announce(name: str, split: Split) -> str:
    logger.info(summary := f"{name}: {len(split):,} images, {split.counts.sum():,} objects")
    return summary


def _without_keypoints(splits: dict[str, Split]) -> dict[str, Split]:
    if any(split.keypoint_counts.any() for split in splits.values()):
        logger.warning(
            "The data has keypoints, which this model leaves out. To train them, take an R-CNN "
            "such as quick/apn_R_18.yaml, with MODEL.KEYPOINT_ON True."
        )
    return {name: replace(split, skeleton=Skeleton()) for name, split in splits.items()}


def _trainable(splits: list[Split], settings: Settings) -> Split:
    train = concatenate(splits)
    if task_of(settings.config()) == Task.SEMANTIC:  # It learns from label images alone.
        return train
    if fault := train.untrainable():
        where = settings["DATASETS.PATH"] or ", ".join(settings["DATASETS.TRAIN"])
        raise UserError(f"{where}: {fault}")
    if train.keypoint_counts.any():
        train = _with_enough_keypoints(train, settings)
    if settings["DATALOADER.FILTER_EMPTY_ANNOTATIONS"]:
        return train.subset(np.flatnonzero(train.counts))
    return train


def _with_enough_keypoints(train: Split, settings: Settings) -> Split:
    """Images without objects are left to DATALOADER.FILTER_EMPTY_ANNOTATIONS."""
    key = "MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE"
    enough = np.bincount(train.owners, train.keypoint_counts, len(train)) >= settings[key]
    if not enough.any():
        raise UserError(f"{key} is {settings[key]}, and no image has so many. Lower it.")
    kept = np.flatnonzero(enough | (train.counts == 0))
    if len(kept) < len(train):
        logger.info(f"{len(train) - len(kept):,} images are left out, as they have under {key}.")
    return train.subset(kept)
