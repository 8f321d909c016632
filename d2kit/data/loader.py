"""Padded training batches, from any step of the run.

Shapes: N images, G object slots, M the side of a mask.
"""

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

from ..utils.errors import UserError
from .augment import Augmenter, Sample
from .images import usable_cores
from .records import Split
from .sampler import BatchPlan
from .views import round_up

# "images" (N, H, W, 3) uint8 RGB and "image_sizes" (N, 2); in training also "gt_boxes"
# (N, G, 4), "gt_classes" (N, G) with -1 in empty slots, and with masks "gt_masks" (N, G, M, M).
Batch = dict[str, Tensor]


def stack_images(images: Sequence[np.ndarray], height: int, width: int) -> Batch:
    pixels = np.zeros((len(images), height, width, 3), np.uint8)
    for slot, image in zip(pixels, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    sizes = torch.tensor([image.shape[:2] for image in images])
    return {"images": torch.from_numpy(pixels), "image_sizes": sizes}


def collate(samples: Sequence[Sample], height: int, width: int) -> Batch:
    slots, side = max(1, *(len(s.boxes) for s in samples)), samples[0].masks.shape[1]
    boxes = np.zeros((len(samples), slots, 4), np.float32)
    classes = np.full((len(samples), slots), -1)
    masks = np.zeros((len(samples), slots, side, side), np.uint8)
    for i, sample in enumerate(samples):
        count = len(sample.boxes)
        boxes[i, :count], classes[i, :count] = sample.boxes, sample.classes
        masks[i, :count] = sample.masks
    targets = {"gt_boxes": boxes, "gt_classes": classes, **({"gt_masks": masks} if side else {})}
    batch = stack_images([s.image for s in samples], height, width)
    return batch | {name: torch.from_numpy(array) for name, array in targets.items()}


class TrainBatches(Dataset):
    """This process's part of each step's batch, as SOLVER.ACCUMULATION items a step.

    A sample is seeded by its position in the stream, so neither the number of workers or
    processes nor a restart changes it.
    """

    def __init__(self, cfg: CfgNode, split: Split, plan: BatchPlan, mosaic_until: int) -> None:
        self.augment = Augmenter(cfg, split)
        self.plan, self.mosaic_until = plan, mosaic_until
        self.accumulation = cfg.SOLVER.ACCUMULATION
        self.rank, self.parts = comm.get_rank(), comm.get_world_size() * self.accumulation
        # A GPU is fastest on a few shapes that it has seen before; a CPU on the least padding.
        self.few_shapes = cfg.MODEL.DEVICE != "cpu" and not cfg.INPUT.LETTERBOX
        self.limits = int(np.max(cfg.INPUT.MIN_SIZE_TRAIN)), cfg.INPUT.MAX_SIZE_TRAIN

    def __getitem__(self, item: int) -> Batch:
        step, part = divmod(item, self.accumulation)
        indices, size = self.plan[step], self.plan.batch_size // self.parts
        first = (self.rank * self.accumulation + part) * size
        samples = [
            self.augment(
                indices[i],
                np.random.default_rng([self.plan.seed, step, i, 1]),
                step < self.mosaic_until,
            )
            for i in range(first, first + size)
        ]
        height, width = np.max([s.image.shape[:2] for s in samples], axis=0).tolist()
        return collate(samples, self._padded(height), self._padded(width))

    def _padded(self, length: int) -> int:
        """Round up to 32, or to a ladder that descends from the size limit in tenths."""
        if not self.few_shapes or length > max(self.limits):
            return round_up(length, 32)
        top = round_up(min(limit for limit in self.limits if limit >= length), 32)
        rung = 32 * max(round(min(top, 1344) / 320), 1)
        return top - (top - length) // rung * rung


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


def count_workers(cfg: CfgNode) -> int:
    if cfg.DATALOADER.NUM_WORKERS >= 0:
        return cfg.DATALOADER.NUM_WORKERS
    cores = usable_cores() // (comm.get_local_size() if comm.get_world_size() > 1 else 1)
    return cores // 8 if cfg.MODEL.DEVICE == "cpu" else min(max(cores - 2, 1), 12)


def prefetch(dataset: Any, items: range, cfg: CfgNode) -> Generator[Any, None, None]:
    """``dataset[i]`` for each of ``items``, made ahead in workers. Close it to stop them."""
    workers = min(count_workers(cfg), len(items) - 1) if items else 0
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
        if workers:
            iterator._shutdown_workers()
