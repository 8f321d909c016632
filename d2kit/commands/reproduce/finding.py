"""The folder of a row's run: one that holds the same config and data, or else a new one."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ...checkpoint.migrations import asked_values, was_trained_on
from ...checkpoint.run_folder import RunFolder
from ...config import Settings, flatten, get_cfg, same
from ...config.usage import unused_keys
from ...engine.datasets import load_datasets
from ...modeling.building import keys_read
from ...utils.errors import UserError
from ...utils.logs import logging_to

# These change how a run is carried out, and not which run it is.
_INCIDENTAL = (
    "DATALOADER.CACHE_GB",
    "DATALOADER.FEATURE_CACHE_GB",
    "DATALOADER.NUM_WORKERS",
    "MODEL.DEVICE",
    "OUTPUT_DIR",
    "SOLVER.CHECKPOINT",
    "SPEED.COMPILE",
    "SPEED.CUDA_GRAPHS",
    "SPEED.RUNTIME",
    "TEST.EVAL_PERIOD",
)

logger = logging.getLogger(__name__)


def unused_by(settings: Settings) -> set[str]:
    cfg = settings.config()
    with torch.device("meta"):
        return set(unused_keys(cfg, keys_read(cfg)))


class RunFinder:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._data: dict[str, tuple[dict[str, str], list[str]] | None] = {}

    @cached_property
    def _stored(self) -> dict[Path, tuple[dict[str, Any], set[str]]]:
        """Each run's values as they were asked for, and the keys of which that is not known."""
        folders = [RunFolder(path) for path in sorted(self.home.glob("*"))]
        return {folder.path: asked_values(folder) for folder in folders if folder.config.is_file()}

    def folder(self, settings: Settings, unused: set[str]) -> Path:
        wanted = {
            key: value
            for key, value in settings.values.items()
            if key not in unused and not key.startswith(_INCIDENTAL)
        }
        data = self._data_of(settings)
        matches = [
            RunFolder(path)
            for path, (values, unknown) in self._stored.items()
            if all(
                same(values[key], value) or (key in unknown and settings.is_free(key))
                for key, value in wanted.items()
            )
        ]
        current = [run for run in matches if data is None or was_trained_on(run, *data)]
        if current:
            return max(current, key=lambda run: run.results.is_file()).path
        if matches:
            logger.info(f"{matches[0].path} is not used, as its data has changed since.")
        defaults, seed = flatten(get_cfg()), wanted.pop("SEED")
        chosen = sorted((k, v) for k, v in wanted.items() if not same(v, defaults[k]))
        name = hashlib.sha256(repr([chosen, data and data[0]]).encode()).hexdigest()[:10]
        return self.home / f"{name}-seed{seed}"

    def _data_of(self, settings: Settings) -> tuple[dict[str, str], list[str]] | None:
        """The data's digests and summaries; None if it cannot be read, which training reports."""
        name = repr([value for key, value in settings.values.items() if key.startswith("DATA")])
        if name not in self._data:
            try:
                with logging_to(None, enabled=False):
                    data = load_datasets(settings)
                self._data[name] = data.digests(), data.summaries
            except UserError:
                self._data[name] = None
        return self._data[name]
