"""Running a model over splits and scoring it, on any number of processes."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from tqdm import tqdm

from ..data.images import Pixels, open_image
from ..data.levels import Levels
from ..data.loader import prefetch
from ..data.records import Split
from ..data.views import Preprocessor
from ..inference.detector import Detector
from ..ops.batch import Batch
from .coco import RecordsEvaluator
from .voc import VOCEvaluator

Metrics = dict[str, dict[str, float]]  # by task, then by name


@dataclass
class _TestBatches:
    split: Split
    levels: Levels
    preprocess: Preprocessor
    batch_size: int

    def __getitem__(self, first: int) -> tuple[list, list[Batch | Pixels]]:
        chosen = slice(first, first + self.batch_size)
        images = [open_image(file, self.levels) for file in self.split.files[chosen]]
        return self.split.image_ids[chosen], self.preprocess(images)


def evaluate(
    detector: Detector, split: Split, folder: Path | None = None
) -> tuple[Metrics, RecordsEvaluator]:
    """The metrics, empty on all but the main process, and the evaluator that holds the results.

    Args:
        folder: where to write the detections.
    """
    records = RecordsEvaluator(split, detector.cfg.MODEL.MASK_ON, folder)
    evaluators: list[DatasetEvaluator] = (
        [records, VOCEvaluator(split)] if split.benchmark.startswith("voc") else [records]
    )
    together = DatasetEvaluators(evaluators)
    together.reset()
    size = detector.batch_size
    starts = range(comm.get_rank() * size, len(split), comm.get_world_size() * size)
    hidden = None if comm.is_main_process() else True
    dataset = _TestBatches(split, detector.levels, detector.preprocess, size)
    with closing(prefetch(dataset, starts, detector.cfg)) as loader:
        for ids, batches in tqdm(loader, "Scoring", len(starts), leave=False, disable=hidden):
            outputs = [{"instances": instances} for instances in detector(batches)]
            together.process([{"image_id": image_id} for image_id in ids], outputs)
    metrics: Metrics = {}
    for evaluator in evaluators:
        metrics |= evaluator.evaluate()
    return metrics, records


def headline(metrics: Metrics) -> float:
    """What "best" means: the mean of box AP and, if there are masks, mask AP."""
    return sum(task["AP"] for task in metrics.values()) / len(metrics)
