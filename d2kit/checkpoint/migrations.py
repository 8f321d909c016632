"""Reading what any release stored. d2kit 0.1 kept a finished config, and no plan beside it."""

from typing import Any

from apn_d2.convert import HIDDEN_SETTINGS

from ..config import AUTO, Change, Plan, flatten, to_config
from ..config.defaults import AUTO_IN_VIEW, AUTO_KEYS
from ..config.loading import as_planned, read_yaml
from ..config.settings import CLASS_COUNTS, DETECTION_LIMITS
from ..config.values import typed
from ..utils.compat import UPSTREAM_KEYS
from .run_folder import RunFolder

# The one key of Detectron2's main branch that changes what trained weights compute.
_CHANGES_THE_MODEL = "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE"
# What d2kit 0.1 chose, by the words with which its log said so.
_LOGGED_CHOICES: dict[str, dict[str, Any]] = {
    "The data has no masks": {"MODEL.MASK_ON": True},
    "MODEL.WEIGHTS is empty": {"MODEL.RESNETS.NORM": "FrozenBN", "MODEL.BACKBONE.FREEZE_AT": 2},
    "suits a larger dataset": {"SOLVER.EPOCHS": 0.0, "SOLVER.ITER_RANGE": [0, 0]},
    "The data has small objects": {"INPUT.TEST_ZOOM": AUTO},
}


def stored_plan(config: str, record: dict[str, Any] | None, source: object) -> Plan:
    """
    Args:
        config: as it was dumped.
        record: the rest of the plan. Where there is none, some values may still be ``auto``.
    """
    values = as_planned(flatten(read_yaml(config, source)))
    known = flatten(to_config({}))
    for key in UPSTREAM_KEYS.keys() - known.keys() - {_CHANGES_THE_MODEL}:
        values.pop(key, None)
    if "INPUT.PIXEL_RANGE" not in values:
        values["INPUT.PIXEL_RANGE"] = [0, 65535]
        has_own_data = bool(values.get("DATASETS.PATH"))
        values["TEST.GROW_LIMITS"] = has_own_data and values["TEST.DETECTIONS_PER_IMAGE"] >= 100
    values = typed(values, source)
    cfg = to_config(values)
    if record:
        return Plan.from_record(cfg, record)
    left_open = [key for key in AUTO_KEYS if values.get(key) == AUTO]
    return Plan(cfg, tuple(Change(key, AUTO, known[key], "") for key in left_open))


def asked_values(folder: RunFolder) -> tuple[dict[str, Any], set[str]]:
    """A run's values before its plan, and the keys of which only the planned value is known."""
    record = folder.plan() if "changes" in folder.plan() else None
    plan = stored_plan(folder.config_text(), record, folder.config)
    values = flatten(plan.cfg) | {change.key: change.asked for change in plan.changes}
    if record:
        return values, set()
    log = _log(folder)
    for words, asked in _LOGGED_CHOICES.items():
        if words in log:
            values |= asked
    unknown = {*CLASS_COUNTS, "DATASETS.CLASSES", "DATASETS.CATEGORY_IDS", "MODEL.TIMM.PRETRAINED"}
    unknown |= {"INPUT.WARP_FEATURES", *AUTO_IN_VIEW}
    unknown |= {"INPUT.TEST_SQUARE", "TEST.AMP"}  # The quick configs had other values then.
    unknown |= {key for key in HIDDEN_SETTINGS if f"{key} is " in log}
    if values["INPUT.TEST_ZOOM"] == 1:
        unknown.add("INPUT.TEST_ZOOM")
    if values["MODEL.DIAGNET.DIAGONAL.ALTERNATE"]:
        unknown.add("MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS")
    if "The data is dense" in log:
        unknown |= set(DETECTION_LIMITS)
    return values, unknown


def was_trained_on(folder: RunFolder, digests: dict[str, str], summaries: list[str]) -> bool:
    """A run without digests is judged by the counts in its log, and then takes these digests."""
    if stored := folder.plan().get("data"):
        return stored == digests
    log = _log(folder)
    if log and not all(summary in log for summary in summaries):
        return False
    folder.write_plan({"data": digests})
    return True


def _log(folder: RunFolder) -> str:
    return folder.log.read_text("utf-8", "replace") if folder.log.is_file() else ""
