"""Training batches on Detectron2's path: lists of what a mapper makes of dataset dicts."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.common import DatasetFromList
from detectron2.data.detection_utils import SizeMismatchError

from ..config import with_values
from ..utils.errors import UserError
from . import catalog
from .dataset_dicts import in_catalog, training_dicts
from .loader import StepParts
from .mappers import Mapper, Record, build_mapper
from .records import Split
from .sampler import BatchPlan

# A mapper may answer None, and then gets another image. So many in a row are a mistake.
_MOST_SKIPPED = 100


class MappedBatches(StepParts):
    def __init__(self, cfg: CfgNode, split: Split, plan: BatchPlan) -> None:
        super().__init__(cfg, plan)
        self.records = DatasetFromList(training_dicts(cfg, split), copy=False)
        # Detectron2's mapper looks up the keypoints of the config's datasets.
        with in_catalog([], catalog.keypoint_metadata(split.skeleton)) as alias:
            named = with_values(cfg, {"DATASETS.TRAIN": [alias]}) if split.skeleton else cfg
            self.mapper = build_mapper(named, is_train=True)

    def __getitem__(self, item: int) -> list[Record]:
        return [self._sample(index, rng) for index, rng in self.draws(item)]

    def _sample(self, index: int, rng: np.random.Generator) -> Record:
        with _seeded(int(rng.integers(2**32))):
            for _ in range(_MOST_SKIPPED):
                if (sample := mapped(self.mapper, self.records[index])) is not None:
                    return sample
                index = int(rng.integers(len(self.records)))
        raise UserError(f"The mapper answered None for {_MOST_SKIPPED} images in a row")


def mapped(mapper: Mapper, record: Record) -> Record | None:
    try:
        return mapper(record)
    except (OSError, SizeMismatchError) as error:
        raise UserError(
            f"{record['file_name']}: it or its labels cannot be read ({error})"
        ) from None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Mappers draw from the global generators, which are then put back as they were."""
    pythons, numpys = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)
