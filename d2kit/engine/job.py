"""Everything a run needs, checked before it starts: config, data and weights."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils import comm

from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import Weights, adopt_settings, read_weights
from ..config import flatten, set_key
from ..data import catalog
from ..data.folders import Folder
from ..data.records import Split, category_ids, concatenate, unify
from ..data.sampler import BatchPlan
from ..data.views import test_square
from ..data.zoom import choose_test_zoom
from ..evaluation.scoring import detection_limit
from ..utils.errors import UserError
from ..utils.files import read_json
from .agreement import check_resume, check_scoring

# A benchmark's step count on other data is cut to this many epochs.
_MAX_EPOCHS, _MIN_STEPS, _LONG_SCHEDULE = 100, 1000, 18_000
_SET_BY_TRAINING_DATA = (
    "MODEL.MASK_ON",
    "MODEL.RPN.PRE_NMS_TOPK_TEST",
    "MODEL.RPN.POST_NMS_TOPK_TEST",
    "TEST.DETECTIONS_PER_IMAGE",
)

logger = logging.getLogger(__name__)


@dataclass
class Request:
    """What the user asked for."""

    cfg: CfgNode
    explicit: set[str] = field(default_factory=set)  # the keys given on the command line
    resume: bool = False
    eval_only: bool = False
    # Datasets from DatasetCatalog, which other processes may not have registered.
    registered: dict[str, Split] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        datasets = self.cfg.DATASETS
        return (
            [] if datasets.PATH else [*(() if self.eval_only else datasets.TRAIN), *datasets.TEST]
        )

    def load_registered(self) -> None:
        for name in self.names:
            if name in DatasetCatalog and catalog.standard_location(name) is None:
                self.registered[name] = catalog.load_split(name)


@dataclass
class Job:
    cfg: CfgNode
    tests: dict[str, Split]
    weights: Weights | None
    resumed: bool = False
    train: Split | None = None
    plan: BatchPlan | None = None
    held_out: list[str] | None = None  # the images of a validation split that was made

    @property
    def watched(self) -> Split | None:
        """The split that is scored during training."""
        return next((split for split in self.tests.values() if split.labelled), None)


def prepare(request: Request) -> Job:
    """Load the data and the weights, and complete ``request.cfg`` from them."""
    cfg, folder = request.cfg, RunFolder(request.cfg.OUTPUT_DIR)
    latest = folder.latest()
    if not (request.resume or request.eval_only) and any(folder.path.glob("model_*.pth")):
        raise UserError(
            f"{folder.path} already holds checkpoints. Continue that run with --resume, "
            "or set another OUTPUT_DIR."
        )
    source = cfg.MODEL.WEIGHTS
    if request.eval_only:
        source = _weights_to_score(request, latest)
    elif request.resume and latest:
        source = str(latest)
    job = Job(cfg, {}, None, resumed=request.resume and not request.eval_only and bool(latest))

    # The split that a checkpoint was trained with is the one to score it on.
    homes = (
        [Path(source), Path(source).parent] if request.eval_only else [folder.path] * job.resumed
    )
    record = next((h / "split.json" for h in homes if (h / "split.json").is_file()), None)
    trains = _load_data(request, job, read_json(record)["val"] if record else None)
    if source:
        job.weights = read_weights(source, cfg.MODEL.WEIGHTS_CONFIG)
        adopt_settings(cfg, job.weights, request.explicit)
        cfg.MODEL.TIMM.PRETRAINED = False
    stored = job.weights.cfg if job.weights else None
    if not cfg.MODEL.WEIGHTS and not request.eval_only:
        _unfreeze_for_scratch(request)

    if request.eval_only and stored is not None:
        check_scoring(cfg, stored, source)
        classes, ids = stored.DATASETS.CLASSES, stored.DATASETS.CATEGORY_IDS
        for key, value in flatten(stored).items():
            if key in _SET_BY_TRAINING_DATA and key not in request.explicit:
                set_key(cfg, key, value, source)
    else:
        splits = list(unify(dict(enumerate([*trains, *job.tests.values()]))).values())
        classes, ids = splits[0].classes, category_ids(splits)
    _set_classes(cfg, classes, ids)
    job.tests = {name: split.with_classes(classes) for name, split in job.tests.items()}
    if trains:
        _fit_to_training_data(request, job, concatenate([s.with_classes(classes) for s in trains]))
    _raise_detection_limits(request, [*trains, *job.tests.values()])
    _choose_test_zoom(request, job, [job.watched] if job.watched else trains)
    if job.resumed:
        check_resume(cfg, stored, source)
    return job


def _weights_to_score(request: Request, latest: Path | None) -> str:
    given = request.cfg.MODEL.WEIGHTS
    untrained = not given or given.startswith("timm://")
    if latest and (untrained or "MODEL.WEIGHTS" not in request.explicit):
        return str(latest)
    if untrained:
        raise UserError(
            f"There are no trained weights to score: {request.cfg.OUTPUT_DIR} has no checkpoint. "
            "Set OUTPUT_DIR to a run, or MODEL.WEIGHTS to a checkpoint."
        )
    return given


def _unfreeze_for_scratch(request: Request) -> None:
    """Frozen norms and layers suit pretrained weights. With random ones, training diverges."""
    model = request.cfg.MODEL
    uses_resnet = "resnet" in model.BACKBONE.NAME + model.DIAGNET.BOTTOM_UP
    chosen = request.explicit & {"MODEL.RESNETS.NORM", "MODEL.BACKBONE.FREEZE_AT"}
    if uses_resnet and model.RESNETS.NORM == "FrozenBN" and not chosen:
        model.RESNETS.NORM, model.BACKBONE.FREEZE_AT = "BN", 0
        logger.info("MODEL.WEIGHTS is empty, so no layer or norm of the ResNet is frozen.")


def _load_data(request: Request, job: Job, held_out: list[str] | None) -> list[Split]:
    """Fill ``job.tests``, and return the splits to train on."""
    datasets = request.cfg.DATASETS
    if datasets.PATH:
        folder = Folder(datasets.PATH)
        train_names = [] if request.eval_only else ["train"]
        splits = folder.read([*train_names, *datasets.TEST_SPLITS], held_out)
        for name in [*train_names, *datasets.TEST_SPLITS[:1]]:
            if name not in splits:
                raise UserError(f"{folder.path}: has no {name} split, only {list(folder.readers)}")
        test_names = [name for name in datasets.TEST_SPLITS if name in splits]
        if folder.makes_val and "val" in splits:
            job.held_out = [folder.key(file) for file in splits["val"].files]
            logger.info(f"The data has no validation split: {len(job.held_out)} images make one.")
    else:
        for shared in comm.all_gather(request.registered):
            request.registered |= shared
        splits = {n: request.registered.get(n) or catalog.load_split(n) for n in request.names}
        train_names, test_names = [] if request.eval_only else datasets.TRAIN, datasets.TEST
    if not (test_names if request.eval_only else train_names):
        raise UserError(
            "No data is named: give --data DIR, or set DATASETS.TRAIN and DATASETS.TEST"
        )

    for name, split in splits.items():
        split.raise_errors()
        if not len(split):
            raise UserError(f"{datasets.PATH or name}: the split {name} has no images")
        logger.info(f"{name}: {len(split):,} images, {split.counts.sum():,} objects")
        for problem in split.problems[:3]:
            logger.warning(problem)
        if len(split.problems) > 3:
            logger.warning(f"... and {len(split.problems) - 3} more, which `d2kit check` lists.")
    job.tests = {name: splits[name] for name in test_names}
    return [splits[name] for name in train_names]


def _set_classes(cfg: CfgNode, classes: list[str], ids: list[int | str]) -> None:
    cfg.DATASETS.CLASSES, cfg.DATASETS.CATEGORY_IDS = list(classes), list(ids)
    for node in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET, cfg.MODEL.DIAGNET):
        node.NUM_CLASSES = len(classes)


def _fit_to_training_data(request: Request, job: Job, train: Split) -> None:
    cfg, solver = request.cfg, request.cfg.SOLVER
    where = cfg.DATASETS.PATH or ", ".join(cfg.DATASETS.TRAIN)
    if fault := train.untrainable():
        raise UserError(f"{where}: {fault}")
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        train = train.subset(np.flatnonzero(train.counts))
    if cfg.MODEL.MASK_ON and not train.has_masks:
        cfg.MODEL.MASK_ON = False
        logger.info("The data has no masks, so only boxes are trained.")

    parts = comm.get_world_size() * solver.ACCUMULATION
    if solver.IMS_PER_BATCH % parts:
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {solver.IMS_PER_BATCH}, which {comm.get_world_size()} "
            f"processes x SOLVER.ACCUMULATION {solver.ACCUMULATION} do not divide"
        )
    group = cfg.DATALOADER.ASPECT_RATIO_GROUPING and not cfg.INPUT.LETTERBOX
    job.train, job.plan = train, BatchPlan(train.sizes, solver.IMS_PER_BATCH, cfg.SEED, group)
    diagonal = cfg.MODEL.DIAGNET.DIAGONAL
    if diagonal.ALTERNATE and "MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS" not in request.explicit:
        diagonal.EPOCH_ITERS = job.plan.steps_per_epoch

    by_steps = not solver.EPOCHS and "SOLVER.MAX_ITER" not in request.explicit
    too_long = max(_LONG_SCHEDULE, _MAX_EPOCHS * job.plan.steps_per_epoch) <= solver.MAX_ITER
    if by_steps and too_long and not train.benchmark:
        solver.EPOCHS, solver.ITER_RANGE = float(_MAX_EPOCHS), [_MIN_STEPS, 0]
        logger.info(
            f"SOLVER.MAX_ITER {solver.MAX_ITER:,} suits a larger dataset: training {_MAX_EPOCHS} "
            f"epochs, or {_MIN_STEPS:,} steps if that is more. Set SOLVER.EPOCHS to choose."
        )


def _raise_detection_limits(request: Request, splits: list[Split]) -> None:
    cfg, limit = request.cfg, max(map(detection_limit, splits))
    if limit > max(cfg.TEST.DETECTIONS_PER_IMAGE, 100):
        if "TEST.DETECTIONS_PER_IMAGE" not in request.explicit:
            cfg.TEST.DETECTIONS_PER_IMAGE = limit
            logger.info(f"The data is dense: keeping up to {limit} detections an image.")
        for key in ("PRE_NMS_TOPK_TEST", "POST_NMS_TOPK_TEST"):
            cfg.MODEL.RPN[key] = max(cfg.MODEL.RPN[key], 3 * limit)


def _choose_test_zoom(request: Request, job: Job, splits: list[Split]) -> None:
    """A run chooses once, and keeps its choice when it is resumed or scored."""
    settings, stored = request.cfg.INPUT, job.weights and job.weights.cfg
    if settings.TEST_ZOOM or not settings.LETTERBOX:
        return
    if stored and (request.eval_only or job.resumed) and "INPUT.TEST_ZOOM" not in request.explicit:
        settings.TEST_ZOOM = stored.INPUT.TEST_ZOOM
        return
    settings.TEST_ZOOM = choose_test_zoom(splits, settings.LETTERBOX)
    if settings.TEST_ZOOM > 1:
        logger.info(
            f"The data has small objects: scoring and predicting at {test_square(request.cfg)} px. "
            "INPUT.TEST_ZOOM 1 is faster."
        )
