"""TEST.EXPECTED_RESULTS: the scores that a run must reach."""

import logging

from detectron2.config import CfgNode

from ..utils.errors import SharedError
from .testing import Metrics

logger = logging.getLogger(__name__)


def check_expected(cfg: CfgNode, metrics: Metrics) -> None:
    missed = []
    for task, name, expected, tolerance in cfg.TEST.EXPECTED_RESULTS:
        actual = metrics.get(task, {}).get(name)
        if actual is None:
            missed.append(f"{task} {name} was not scored")
        elif not abs(actual - expected) <= tolerance:
            missed.append(f"{task} {name} is {actual:.2f}, not {expected} ± {tolerance}")
    if missed:
        raise SharedError(f"TEST.EXPECTED_RESULTS are not met: {'; '.join(missed)}.")
    if cfg.TEST.EXPECTED_RESULTS:
        logger.info("TEST.EXPECTED_RESULTS are met.")
