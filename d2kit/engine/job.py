"""Everything a run needs, read and checked before it starts: weights, data and the plan."""

import hashlib
import logging
import random
from dataclasses import dataclass, replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.utils import comm

from ..checkpoint.agreement import check_resume, check_scoring, differences
from ..checkpoint.run_folder import RunFolder
from ..checkpoint.weights import TIMM_SCHEME, Weights, read_weights
from ..config import AUTO, Plan, Settings, flatten
from ..config.settings import FROM_THE_MACHINE, continuing
from ..data.images import usable_cores
from ..data.levels import Levels
from ..data.statistics import SplitStatistics, Statistics
from ..evaluation.stock import check_scorable
from ..modeling.building import keys_read, keys_to_check
from ..utils.errors import UserError
from .datasets import Datasets, load_datasets
from .planning import Machine, Needs, make_plan
from .recipe import with_trunk
from .request import Request
from .tasks import with_mapper

_DATA_KEYS = ("DATASETS.PATH", "DATASETS.MORE_PATHS", "DATASETS.TRAIN", "DATASETS.TEST")

logger = logging.getLogger(__name__)


@dataclass
class Job:
    plan: Plan
    data: Datasets
    weights: Weights | None
    folder: RunFolder  # where its results go
    resumed: bool = False

    @property
    def cfg(self) -> CfgNode:
        return self.plan.cfg


def prepare(request: Request) -> Job:
    """All processes must call this together."""
    seeds, registered = zip(
        *comm.all_gather((random.randrange(2**31), request.registered)), strict=True
    )
    source, resumed = _source(request)
    settings = request.settings.copy()
    # Data is quicker to refuse than weights are to download, unless the weights name the data.
    weights = None if _is_pretrained(source) else _read(source, settings)
    stored = weights.plan if weights and (resumed or request.eval_only) else None
    if resumed and stored is None:
        raise UserError(
            f"{source} is not d2kit's. Start from it with MODEL.WEIGHTS in a new folder."
        )
    if stored is not None:
        settings = _from_stored(stored, request, source)
    settings = with_mapper(settings)

    data = load_datasets(
        settings,
        trains=not request.eval_only,
        held_out=_held_out(weights, settings),
        registered={name: split for own in registered for name, split in own.items()},
        own_classes=request.eval_only and stored is not None,
    )
    statistics = _statistics(data, settings)
    if statistics.train is not None:
        trained_as = flatten(weights.plan.cfg) if weights and weights.plan else {}
        settings = with_trunk(settings, statistics.train, trained_as)
    weights = weights or _read(settings["MODEL.WEIGHTS"], settings)
    processes = comm.get_world_size()
    cores = usable_cores() // (comm.get_local_size() if processes > 1 else 1)
    machine = Machine(request.device, cores, processes, seeds[0])
    plan = make_plan(settings, statistics, _needs(settings, weights), machine)
    plan = replace(plan, data=data.digests())

    job = Job(plan, data, weights, request.folder, resumed)
    if stored is not None:
        (check_resume if resumed else check_scoring)(plan.cfg, stored.cfg, source)
        _log_changes(stored, plan, source)
    _check_the_path(job)
    if request.eval_only:
        job.folder = _folder_for_scores(job)
    return job


def _statistics(data: Datasets, settings: Settings) -> Statistics:
    is_open = settings.is_auto("INPUT.PIXEL_RANGE") or settings["DATALOADER.MAPPER"]
    levels = Levels(bands=tuple(settings["INPUT.BANDS"])) if is_open else None
    train = SplitStatistics.of(data.train, levels) if data.train else None
    scored = SplitStatistics.of(data.watched) if data.watched else None
    return Statistics(data.classes, data.category_ids, train, scored, _stuff(settings))


def _stuff(settings: Settings) -> dict[str, int]:
    if settings["DATASETS.PATH"] or not settings["DATASETS.TRAIN"]:
        return {}
    metadata = MetadataCatalog.get(settings["DATASETS.TRAIN"][0])
    classes, ignored = metadata.get("stuff_classes"), metadata.get("ignore_label")
    known = {"NUM_CLASSES": classes and len(classes), "IGNORE_VALUE": ignored}
    return {name: value for name, value in known.items() if isinstance(value, int)}


def _check_the_path(job: Job) -> None:
    if mapper := job.cfg.DATALOADER.MAPPER:
        logger.info(f"This run takes Detectron2's path, through {mapper}, which is slower.")
    for name, split in job.data.tests.items():
        check_scorable(job.cfg, name, split)


def _is_pretrained(source: str) -> bool:
    return source == AUTO or source.startswith(TIMM_SCHEME)


def _source(request: Request) -> tuple[str, bool]:
    """The weights to start from, and whether they are those of the run that is resumed."""
    folder, given = request.folder, request.settings["MODEL.WEIGHTS"]
    if request.eval_only:
        untrained = not given or _is_pretrained(given)
        chosen = request.settings.on_command_line("MODEL.WEIGHTS") and not untrained
        if not chosen and (own := folder.weights()):
            return str(own), False
        if untrained:
            raise UserError(
                f"There are no trained weights to score: {folder.path} has no checkpoint. "
                "Set OUTPUT_DIR to a run, or MODEL.WEIGHTS to a checkpoint."
            )
    elif request.resume and (latest := folder.latest()):
        return str(latest), True
    elif folder.has_checkpoints():
        remedy = "Continue that run with --resume, or set" if folder.latest() else "Set"
        raise UserError(f"{folder.path} already holds checkpoints. {remedy} another OUTPUT_DIR.")
    return given, False


def _read(source: str, settings: Settings) -> Weights | None:
    config = settings["MODEL.WEIGHTS_CONFIG"]
    weights = read_weights(source, config) if source else None
    is_foreign = weights is not None and weights.plan is None and weights.kind != "timm"
    starts_here = source == settings["MODEL.WEIGHTS"]
    if settings.on_command_line("MODEL.WEIGHTS_CONFIG") and starts_here and not is_foreign:
        raise UserError("MODEL.WEIGHTS_CONFIG would have no effect: it describes foreign weights.")
    return weights


def _from_stored(stored: Plan, request: Request, source: str) -> Settings:
    """The checkpoint's own plan, under the user's options, on this machine and in this folder."""
    asked = request.settings
    other_model = asked["MODEL.META_ARCHITECTURE"] != stored.cfg.MODEL.META_ARCHITECTURE
    if (
        request.names_config
        and asked.recipe
        and (other_model or stored.recipe not in ("", asked.recipe))
    ):
        message = f"{source} was not trained with {asked.recipe}"
        if other_model or request.resume:
            raise UserError(f"{message}, and does not fit it. Give the run's own config.yaml.")
        logger.warning(f"{message}, and is scored with its own settings.")
    settings = continuing(stored, asked, source)
    names_data = any(asked[key] for key in _DATA_KEYS if request.eval_only or key in asked.given)
    from_request = ["OUTPUT_DIR", *FROM_THE_MACHINE]
    if names_data and (request.eval_only or asked["DATASETS.PATH"]):
        from_request += _DATA_KEYS
    for key in from_request:
        settings.values[key] = asked[key]
        settings.changes.pop(key, None)
    if request.eval_only:
        settings.values["MODEL.WEIGHTS"] = source
    return settings


def _held_out(weights: Weights | None, settings: Settings) -> list[str] | None:
    """The validation images of the run that the weights are of: it has trained on the rest."""
    if weights is None or weights.plan is None:
        return None
    same_data = settings["DATASETS.PATH"] == weights.plan.cfg.DATASETS.PATH
    if settings.is_continued or same_data:
        return RunFolder.around(weights.source).held_out()
    return None


def _needs(settings: Settings, weights: Weights | None) -> Needs:
    if weights is None:
        return Needs(keys_read=keys_read(settings.config()))
    return Needs(weights.source, weights.settings, keys_to_check(settings))


def _log_changes(stored: Plan, plan: Plan, source: str) -> None:
    logger.info(f"Starting from the settings in {source}.")
    planned = {change.key for change in plan.changes}
    for key, (before, value) in differences(stored.cfg, plan.cfg).items():
        if key not in planned and key not in ("OUTPUT_DIR", "MODEL.WEIGHTS"):
            logger.info(f"{key} changes from {before} to {value}.")


def _folder_for_scores(job: Job) -> RunFolder:
    """A run's results are of its final weights, data and settings. Other scorings go beside."""
    folder, weights, cfg = job.folder, job.weights, job.cfg
    assert weights is not None
    if not folder.has_checkpoints():
        return folder
    source, stored = Path(weights.source).resolve(), weights.plan
    is_final = folder.latest() == folder.final and source == folder.final.resolve()
    changes = differences(stored.cfg, cfg) if stored else {}
    tested_as = {
        key: value
        for key, (_, value) in changes.items()
        if key.startswith(("MODEL.", "INPUT.", "TEST.", "SPEED.FAST"))
        and key not in ("MODEL.DEVICE", "MODEL.WEIGHTS", "TEST.EVAL_PERIOD")
    }
    if stored and is_final and not tested_as and not folder.foreign_files():
        named_alike = not changes.keys() & {
            "DATASETS.PATH",
            "DATASETS.MORE_PATHS",
            "DATASETS.TEST",
            "DATASETS.TEST_SPLITS",
        }
        if named_alike or stored.data.get("test") == job.plan.data["test"]:
            return folder
    words = [Path(cfg.DATASETS.PATH).stem, *job.data.tests, "" if is_final else source.stem]
    identity = repr(
        [cfg.DATASETS.PATH, *cfg.DATASETS.MORE_PATHS, list(job.data.tests), str(source), tested_as]
    )
    words.append(hashlib.sha256(identity.encode()).hexdigest()[:6])
    return folder.beside("-".join(filter(None, words)).replace("/", "_"))
