"""Reading weights from any source, with the settings and the classes that they were trained for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from torch import Tensor

from apn_d2.convert import HIDDEN_SETTINGS

from ..config import Plan, find_config, flatten, get_cfg
from ..config.loading import file_layers
from ..config.values import typed
from ..utils.compat import local_path
from ..utils.errors import UserError
from .files import read_checkpoint
from .migrations import stored_plan
from .run_folder import RunFolder

TIMM_SCHEME = "timm://"
_ZOO_URL = re.compile(r"(?:detectron2://|fbaipublicfiles\.com/detectron2/)(.+)/\d+/model_final")


@dataclass
class Weights:
    source: str
    state: dict[str, Tensor]
    # "detector", or the naming of a backbone alone: "timm", "caffe2" or "detectron2".
    kind: str = "detector"
    # Those of the HIDDEN_SETTINGS that the weights are known to have been trained under.
    settings: dict[str, Any] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)  # empty if they are not known
    # From d2kit's own checkpoints: the plan, and everything else that they hold.
    plan: Plan | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    # From timm: the network that the weights are of.
    network: Any = None

    @classmethod
    def of_run(cls, source: str, state: dict[str, Tensor], plan: Plan) -> "Weights":
        values = flatten(plan.cfg)
        settings = {key: values[key] for key in HIDDEN_SETTINGS}
        return cls(source, state, "detector", settings, plan.cfg.DATASETS.CLASSES, plan)


def read_weights(source: str, config: str = "", mapped: bool = False) -> Weights:
    """
    Args:
        source: ``timm://NAME``, a ``detectron2://`` or https address, a file, or a run folder.
        config: what foreign weights were trained with. By default the model zoo's config for
            that address, or the config.yaml beside the file.
        mapped: as for :func:`read_checkpoint`.
    """
    if source.startswith(TIMM_SCHEME):
        return _from_timm(source)
    path = _local_path(source)
    data = read_checkpoint(path, mapped)
    if "format_version" in data:
        plan = stored_plan(data.pop("config"), data.pop("plan", None), path)
        weights = Weights.of_run(str(path), data.pop("model"), plan)
        weights.extras = data
        return weights

    arrays = data.get("model", data.get("blobs", data))
    state = {
        key.removeprefix("module."): torch.as_tensor(value)
        for key, value in arrays.items()
        if isinstance(value, Tensor | np.ndarray) and not key.endswith("_momentum")
    }
    weights = Weights(source, state)
    if "conv1_w" in state:
        weights.kind, weights.settings = "caffe2", {"INPUT.FORMAT": "BGR"}
    elif "stem.conv1.weight" in state:
        weights.kind = "detectron2"
        if data.get("__author__") == "torchvision":  # Detectron2's converter signs so.
            weights.settings = _on_rgb(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    # A config that merely lies beside a converted backbone is not the one it was trained with.
    is_settled = len(weights.settings) > 1 and not config
    if not is_settled and (values := _foreign_config(source, path, config)):
        defaults = flatten(get_cfg())
        weights.settings = typed({k: values.get(k, defaults[k]) for k in HIDDEN_SETTINGS}, source)
        weights.classes = _classes(values)
    return weights


def _foreign_config(source: str, path: Path, named: str) -> dict[str, Any]:
    zoo, beside = _ZOO_URL.search(source), RunFolder.around(path).config
    if named or zoo:
        file = find_config(named or f"{zoo and zoo[1]}.yaml")
    elif beside.is_file():
        file = beside
    else:
        return {}
    values = {key: value for layer in file_layers(file) for key, value in layer.values.items()}
    return values if any(key.startswith("MODEL.") for key in values) else {}


def _classes(values: dict[str, Any]) -> list[str]:
    """Those of the dataset that a config trains on, if that is registered."""
    names = typed({"DATASETS.TRAIN": values.get("DATASETS.TRAIN", ())}, "")["DATASETS.TRAIN"]
    if not names or names[0] not in MetadataCatalog:
        return []
    return list(MetadataCatalog.get(names[0]).get("thing_classes", []))


def _local_path(source: str) -> Path:
    if "://" in source:
        try:
            return Path(local_path(source))
        except OSError as error:
            raise UserError(f"{source}: cannot be downloaded ({error})") from None
    path = Path(source).expanduser()
    if not path.is_dir():
        return path
    if (file := RunFolder(path).weights()) is None:
        raise UserError(f"{path}: holds no checkpoint; give the folder of a run")
    return file


def _from_timm(source: str) -> Weights:
    import timm  # Takes seconds, and prediction does without it.

    name = source.removeprefix(TIMM_SCHEME)
    try:
        model: Any = timm.create_model(name, pretrained=True)
    except Exception as error:  # Each hub client and network layer has errors of its own.
        raise UserError(
            f"timm cannot load the weights {name} ({str(error).splitlines()[0]}). Check the name "
            "and the network, or train from scratch with MODEL.WEIGHTS ''."
        ) from None
    settings = _on_rgb(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return Weights(source, model.state_dict(), "timm", settings, network=model.eval())


def _on_rgb(mean: Sequence[float], std: Sequence[float]) -> dict[str, Any]:
    """The settings of timm's and torchvision's networks, whose pixels run from 0 to 1."""
    return {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [round(255 * value, 3) for value in mean],
        "MODEL.PIXEL_STD": [round(255 * value, 3) for value in std],
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
    }
