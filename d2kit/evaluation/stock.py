"""Scoring with Detectron2's own evaluators, for the tasks and benchmarks that need them."""

import io
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from detectron2 import evaluation as stock
from detectron2.config import CfgNode
from detectron2.data.datasets.coco import convert_to_coco_dict
from detectron2.utils import comm

from ..config.tasks import Task, task_of
from ..data.dataset_dicts import in_catalog, metadata_of, scored_dicts
from ..data.keypoints import Skeleton
from ..data.records import Split
from ..utils.compat import cityscapes_without_dumps, for_stock_datasets
from ..utils.errors import UserError
from ..utils.files import to_json, write_text

# By a dataset's evaluator_type, the package that has its rules.
_PACKAGES = {
    "cityscapes_instance": "cityscapesscripts",
    "cityscapes_sem_seg": "cityscapesscripts",
    "lvis": "lvis",
}
_ON_RECORDS = (Task.OBJECTS, Task.OBJECTS_FROM_PROPOSALS)

logger = logging.getLogger(__name__)


def needs_stock_evaluators(cfg: CfgNode, name: str) -> bool:
    has_own_rules = metadata_of(cfg, name).get("evaluator_type") in _PACKAGES
    return has_own_rules or task_of(cfg) not in _ON_RECORDS


def check_scorable(cfg: CfgNode, name: str, split: Split) -> None:
    """Find before training what would stop the scoring after it."""
    metadata, task = metadata_of(cfg, name), task_of(cfg)
    rules = metadata.get("evaluator_type", "")
    if (package := _PACKAGES.get(rules)) and not find_spec(package):
        raise UserError(f"{name} is scored by its own rules, which need: pip install {package}")
    if rules == "cityscapes_instance" and not cfg.MODEL.MASK_ON:
        raise UserError(f"{name}: Cityscapes scores masks alone. Set MODEL.MASK_ON True.")
    if cfg.MODEL.KEYPOINT_ON and split.skeleton:
        count, names = cfg.MODEL.ROI_KEYPOINT_HEAD.NUM_KEYPOINTS, cfg.DATASETS.KEYPOINT_NAMES
        own = Skeleton.named(names) or Skeleton.numbered(count)
        if not own.agrees_with(split.skeleton):
            raise UserError(
                f"The split {name} has the keypoints {list(split.skeleton.names)}, but the model "
                f"has {list(own.names)}. Label all splits alike."
            )
    if task == Task.PANOPTIC and not _scores_panoptic(metadata):
        logger.warning(
            f"{name} gets no panoptic quality: that needs its panoptic_json, and "
            "pip install git+https://github.com/cocodataset/panopticapi.git"
        )
    if needs_stock_evaluators(cfg, name):
        logger.info(f"{name} is scored by Detectron2's own evaluators, which is slower.")
    if needs_stock_evaluators(cfg, name) or cfg.DATALOADER.MAPPER:
        scored_dicts(cfg, name, split)


def _scores_panoptic(metadata: dict[str, Any]) -> bool:
    return "panoptic_json" in metadata and find_spec("panopticapi") is not None


@contextmanager
def stock_evaluator(
    cfg: CfgNode, name: str, split: Split, folder: Path | None
) -> Iterator[stock.DatasetEvaluator]:
    """It serves within the context. Its tables are not printed, as the run logs the results."""
    metadata = {"thing_classes": split.classes, "ignore_label": cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE}
    metadata |= metadata_of(cfg, name)
    if cfg.DATASETS.PATH:
        ids = enumerate(cfg.DATASETS.CATEGORY_IDS)
        metadata["thing_dataset_id_to_contiguous_id"] = {key: i for i, key in ids}
    with (
        tempfile.TemporaryDirectory() as scratch,
        for_stock_datasets(),
        redirect_stdout(io.StringIO()),
    ):
        records = scored_dicts(cfg, name, split)
        if "json_file" not in metadata and task_of(cfg) != Task.SEMANTIC:
            with in_catalog(records, metadata) as alias:
                truth = convert_to_coco_dict(alias)
            metadata["json_file"] = file = f"{scratch}/truth.json"
            write_text(Path(file), to_json(truth))
        output = str(folder) if folder and comm.is_main_process() else scratch
        is_cityscapes = metadata.get("evaluator_type") == "cityscapes_instance"
        with (
            in_catalog(records, metadata) as alias,
            cityscapes_without_dumps() if is_cityscapes else nullcontext(),
        ):
            yield stock.DatasetEvaluators(_evaluators(cfg, alias, metadata, output))


def _evaluators(cfg: CfgNode, name: str, metadata: dict[str, Any], output: str) -> list[Any]:
    task, rules = task_of(cfg), metadata.get("evaluator_type")
    limit = max(cfg.TEST.DETECTIONS_PER_IMAGE, 100)
    evaluators = []
    if task.has_stuff and rules == "cityscapes_sem_seg":
        evaluators.append(stock.CityscapesSemSegEvaluator(name))
    elif task.has_stuff:
        evaluators.append(stock.SemSegEvaluator(name, output_dir=output))
    if task == Task.SEMANTIC:
        return evaluators

    if task == Task.ROTATED:
        evaluators.append(stock.RotatedCOCOEvaluator(name, output_dir=output))
    elif rules == "lvis":
        evaluators.append(stock.LVISEvaluator(name, output_dir=output))
    elif rules == "cityscapes_instance":
        evaluators.append(stock.CityscapesInstanceEvaluator(name))
    else:
        options = {"kpt_oks_sigmas": cfg.TEST.KEYPOINT_OKS_SIGMAS, "max_dets_per_image": limit}
        evaluators.append(stock.COCOEvaluator(name, output_dir=output, **options))
    if task == Task.PANOPTIC and _scores_panoptic(metadata):
        evaluators.append(stock.COCOPanopticEvaluator(name, output))
    return evaluators
