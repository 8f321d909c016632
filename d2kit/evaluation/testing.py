"""Running a model over splits and scoring it, on any number of processes."""

from contextlib import closing
from pathlib import Path

from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from tqdm import tqdm

from ..data.images import read_image
from ..data.loader import prefetch
from ..data.records import Split
from ..data.views import Preprocessor
from ..inference.detector import Detector
from ..ops.batch import Batch
from .coco import RecordsEvaluator
from .voc import VOCEvaluator

Metrics = dict[str, dict[str, float]]  # by task, then by name


class _TestBatches:
    def __init__(self, split: Split, preprocess: Preprocessor, batch_size: int) -> None:
        self.split, self.preprocess, self.batch_size = split, preprocess, batch_size

    def __getitem__(self, first: int) -> tuple[list, list[Batch]]:
        chosen = slice(first, first + self.batch_size)
        images = [read_image(file) for file in self.split.files[chosen]]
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
    with closing(
        prefetch(_TestBatches(split, detector.preprocess, size), starts, detector.cfg)
    ) as loader:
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
