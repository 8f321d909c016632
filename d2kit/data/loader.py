"""Padded training batches, from any step of the run."""

import signal
from collections.abc import Generator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from diagnet_d2.padded import pad, pad_ground_truth

from ..ops.batch import Batch, stack_images
from ..utils.errors import UserError
from ..utils.sizes import SIZE_MULTIPLE, padded_size
from .augment import Augmenter, Sample
from .layouts import has_own_shapes
from .records import Split
from .sampler import BatchPlan


def collate(samples: Sequence[Sample], height: int, width: int, windows: int) -> Batch:
    def column(name: str) -> list[Tensor]:
        return [torch.from_numpy(np.ascontiguousarray(getattr(s, name))) for s in samples]

    batch = stack_images([sample.image for sample in samples], height, width)
    batch["sources"] = pad(column("sources"), -1, windows)
    batch |= {name: pad(column(name), 0, windows) for name in ("placements", "bounds", "windows")}
    if samples[0].keypoints.shape[1]:
        batch["gt_keypoints"] = pad(column("keypoints")).float()
    masks = column("masks") if samples[0].masks.shape[1] else []
    return batch | pad_ground_truth([b.float() for b in column("boxes")], column("classes"), masks)


class StepParts(Dataset):
    """This process's part of each step's batch, as SOLVER.ACCUMULATION items a step.

    A sample is seeded by its position in the stream, so neither the number of workers or
    processes nor a restart changes it.
    """

    def __init__(self, cfg: CfgNode, plan: BatchPlan) -> None:
        self.plan, self.accumulation = plan, cfg.SOLVER.ACCUMULATION
        self.rank, self.parts = comm.get_rank(), comm.get_world_size() * self.accumulation

    def draws(self, item: int) -> list[tuple[int, np.random.Generator]]:
        """The image of each of an item's samples, and its generator."""
        step, part = divmod(item, self.accumulation)
        indices, size = self.plan[step], self.plan.batch_size // self.parts
        first = (self.rank * self.accumulation + part) * size
        return [
            (indices[i], np.random.default_rng([self.plan.seed, step, i, 1]))
            for i in range(first, first + size)
        ]


class TrainBatches(StepParts):
    def __init__(self, cfg: CfgNode, split: Split, plan: BatchPlan, mosaic_until: int) -> None:
        super().__init__(cfg, plan)
        self.augment, self.mosaic_until = Augmenter(cfg, split), mosaic_until
        self.windows = 4 if cfg.INPUT.MOSAIC else 1
        # A GPU is fastest on a few shapes that it has seen before; a CPU on the least padding.
        self.few_shapes = cfg.MODEL.DEVICE != "cpu" and has_own_shapes(cfg.INPUT)
        self.limits = int(np.max(cfg.INPUT.MIN_SIZE_TRAIN)), cfg.INPUT.MAX_SIZE_TRAIN

    def __getitem__(self, item: int) -> Batch:
        mosaic = item // self.accumulation < self.mosaic_until
        samples = [self.augment(index, rng, mosaic) for index, rng in self.draws(item)]
        height, width = np.max([s.image.shape[:2] for s in samples], axis=0).tolist()
        return collate(samples, self._padded(height), self._padded(width), self.windows)

    def _padded(self, length: int) -> int:
        """With ``few_shapes``, sides are the size limit less a multiple of a tenth of it."""
        if not self.few_shapes or length > max(self.limits):
            return padded_size(length)
        largest = padded_size(min(limit for limit in self.limits if limit >= length))
        tenth = SIZE_MULTIPLE * max(round(min(largest, 1344) / 10 / SIZE_MULTIPLE), 1)
        return largest - (largest - length) // tenth * tenth


class _Guarded(Dataset):
    """Hands a UserError over as a value; DataLoader would bury it in a worker's traceback."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, item: int) -> Any:
        try:
            return self.dataset[item]
        except UserError as error:
            return UserError(str(error))


def _start_worker(_: int) -> None:
    # The main process saves before it stops, and then stops its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    cv2.setNumThreads(0)


def suitable_workers(device: str, cores: int) -> int:
    """On a CPU the model needs the cores; a GPU needs only two of them."""
    return cores // 8 if device == "cpu" else min(max(cores - 2, 1), 12)


def prefetch(dataset: Any, items: range, cfg: CfgNode) -> Generator[Any, None, None]:
    """``dataset[i]`` for each of ``items``, made ahead in workers. Close it to stop them."""
    workers = min(cfg.DATALOADER.NUM_WORKERS, len(items) - 1) if items else 0
    loader = DataLoader(
        _Guarded(dataset),
        batch_size=None,
        sampler=items,
        num_workers=workers,
        collate_fn=lambda item: item,
        pin_memory=cfg.MODEL.DEVICE != "cpu",
        worker_init_fn=_start_worker,
        multiprocessing_context="fork" if workers else None,
        generator=torch.Generator(),
    )
    iterator: Any = iter(loader)
    try:
        for item in iterator:
            if isinstance(item, UserError):
                raise item
            yield item
    finally:
        del iterator  # This stops its workers now, even while a traceback holds this frame.
