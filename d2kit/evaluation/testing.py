"""Running a model over splits and scoring it, on any number of processes."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from tqdm import tqdm

from ..data.dataset_dicts import scored_dicts
from ..data.images import Pixels, open_image
from ..data.levels import Levels
from ..data.loader import prefetch
from ..data.mapped import mapped
from ..data.mappers import Mapper, Record, build_mapper
from ..data.records import Split
from ..data.views import Preprocessor
from ..inference.detector import Detector
from ..inference.lazy_masks import MaskedInstances
from ..ops.batch import Batch
from .coco import RecordsEvaluator
from .stock import needs_stock_evaluators, stock_evaluator
from .voc import VOCEvaluator

Metrics = dict[str, dict[str, float]]  # by task, then by name
_Outputs = Iterator[tuple[list[Record], list[Record]]]  # some images' records, and a model's output
# The figure that stands for a task is the first of these that it has.
_LEADING = ("AP", "PQ", "mIoU", "IoU", "AR@1000")


@dataclass
class _TestBatches:
    split: Split
    levels: Levels
    preprocess: Preprocessor
    batch_size: int
    order: np.ndarray

    def __getitem__(self, first: int) -> tuple[list[Record], list[Batch | Pixels]]:
        ids, files = self.split.image_ids, self.split.files
        chosen = self.order[first : first + self.batch_size].tolist()
        records = [{"image_id": ids[i], "file_name": files[i]} for i in chosen]
        return records, self.preprocess([open_image(files[i], self.levels) for i in chosen])


@dataclass
class _MappedRecords:
    records: list[Record]
    mapper: Mapper

    def __getitem__(self, index: int) -> Record | None:
        return mapped(self.mapper, self.records[index])


def evaluate(
    detector: Detector, split: Split, folder: Path | None = None
) -> tuple[Metrics, RecordsEvaluator]:
    """The metrics, empty on all but the main process, and the evaluator that holds the results.

    Args:
        folder: where to write the detections.
    """
    return _on_records(detector, split, folder, _detected(detector, split))


def score_split(
    detector: Detector, name: str, split: Split, folder: Path | None = None
) -> tuple[Metrics, RecordsEvaluator | None]:
    """As :func:`evaluate`, for a run's own split, through the mapper and evaluators it needs."""
    cfg = detector.cfg
    is_mapped = cfg.DATALOADER.MAPPER and not detector.preprocess.keeps_images
    outputs = _through_mapper(detector, name, split) if is_mapped else _detected(detector, split)
    if not needs_stock_evaluators(cfg, name):
        return _on_records(detector, split, folder, outputs)
    with stock_evaluator(cfg, name, split, folder) as evaluator:
        _feed(evaluator, outputs if is_mapped else _with_whole_masks(outputs))
        results = evaluator.evaluate() or {}
    metrics = {  # LVIS gives -100 for a figure that concerns no object.
        task: {name: float(value) if value >= 0 else math.nan for name, value in scores.items()}
        for task, scores in results.items()
    }
    return metrics, None


def _on_records(
    detector: Detector, split: Split, folder: Path | None, outputs: _Outputs
) -> tuple[Metrics, RecordsEvaluator]:
    model, sigmas = detector.cfg.MODEL, detector.cfg.TEST.KEYPOINT_OKS_SIGMAS
    records = RecordsEvaluator(split, model.MASK_ON, folder, sigmas if model.KEYPOINT_ON else None)
    evaluators: list[DatasetEvaluator] = (
        [records, VOCEvaluator(split)] if split.benchmark.startswith("voc") else [records]
    )
    _feed(DatasetEvaluators(evaluators), outputs)
    metrics: Metrics = {}
    for evaluator in evaluators:
        metrics |= evaluator.evaluate()
    return metrics, records


def _feed(evaluator: DatasetEvaluator, outputs: _Outputs) -> None:
    evaluator.reset()
    for records, found in outputs:
        evaluator.process(records, found)


def _own_share(
    dataset: Any, images: int, step: int, detector: Detector
) -> Generator[Any, None, None]:
    starts = range(comm.get_rank() * step, images, comm.get_world_size() * step)
    hidden = None if comm.is_main_process() else True
    with closing(prefetch(dataset, starts, detector.cfg)) as loader:
        yield from tqdm(loader, "Scoring", len(starts), leave=False, disable=hidden)


def _detected(detector: Detector, split: Split) -> _Outputs:
    # Images of one shape become neighbours, and so share batches.
    order = np.argsort(split.sizes[:, 0] / split.sizes[:, 1], kind="stable")
    dataset = _TestBatches(split, detector.levels, detector.preprocess, detector.batch_size, order)
    with (
        closing(_own_share(dataset, len(split), detector.batch_size, detector)) as jobs,
        closing(detector.of_each(jobs)) as results,
    ):
        for records, found in results:
            yield records, [{"instances": instances} for instances in found]


def _through_mapper(detector: Detector, name: str, split: Split) -> _Outputs:
    cfg = detector.cfg
    dataset = _MappedRecords(scored_dicts(cfg, name, split), build_mapper(cfg, is_train=False))
    for record in _own_share(dataset, len(split), 1, detector):
        yield [record], detector.stock_outputs([record])


def _with_whole_masks(outputs: _Outputs) -> _Outputs:
    for records, found in outputs:
        yield records, [{"instances": MaskedInstances.of(x["instances"])} for x in found]


def leading(scores: dict[str, float]) -> str:
    """The name of the figure that stands for a task."""
    return next((name for name in _LEADING if name in scores), next(iter(scores)))


def headline(metrics: Metrics) -> float:
    """What "best" means: the mean over the tasks of their leading figures, such as box AP."""
    figures = [scores[leading(scores)] for scores in metrics.values()]
    return sum(0 if math.isnan(figure) else figure for figure in figures) / len(figures)
