"""Reading weights from any source without running code, with the settings that they need."""

import logging
import pickle
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from apn_d2.convert import HIDDEN_SETTINGS

from ..config import find_config, flatten, get_cfg, parse_config, set_key
from ..config.loading import layers
from ..utils.compat import local_path
from ..utils.errors import UserError

FORMAT_VERSION = 1
_ZOO_URL = re.compile(r"(?:detectron2://|fbaipublicfiles\.com/detectron2/)(.+)/\d+/model_final")
_ARRAY_GLOBALS = {
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}

logger = logging.getLogger(__name__)


@dataclass
class Weights:
    source: str
    state: dict[str, Tensor]
    # "detector", or the naming of a backbone alone: "timm", "caffe2" or "detectron2".
    kind: str = "detector"
    # The HIDDEN_SETTINGS that the weights were trained under; None if that is not known.
    settings: dict[str, Any] | None = None
    # From d2kit's own checkpoints: the config, and everything else that they hold.
    cfg: CfgNode | None = None
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def has_apn(self) -> bool:
        if self.cfg is not None:
            return _builds_apn(self.cfg)
        return any(".fusion." in key or ".attention." in key for key in self.state)


def _builds_apn(cfg: CfgNode) -> bool:
    return "apn" in cfg.MODEL.BACKBONE.NAME + cfg.MODEL.DIAGNET.BOTTOM_UP


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ARRAY_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return super().find_class(module, name)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents of a .pth or .pkl file, which may be only tensors, arrays and plain values."""
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint")
    try:
        if path.suffix == ".pkl":
            with open(path, "rb") as file:
                data = _ArrayUnpickler(file, encoding="latin1").load()
        else:
            data = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        named = re.search(r"(?:GLOBAL|refers to) (\S+)", str(error))
        cause = f"would run code ({named[1]})" if named else "is damaged, or not a checkpoint"
        raise UserError(f"{path}: {cause}. Only tensors and plain values are loaded.") from None
    if not isinstance(data, dict):
        raise UserError(f"{path}: is not a checkpoint")
    if data.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(
            f"{path}: has format {data['format_version']}, and this d2kit reads up to "
            f"{FORMAT_VERSION}. Upgrade d2kit."
        )
    return data


def read_weights(source: str, config: str = "") -> Weights:
    """
    Args:
        source: ``timm://NAME``, a ``detectron2://`` or https address, a file, or a run folder.
        config: what foreign weights were trained with. By default the model zoo's config for
            that address, or the config.yaml beside the file.
    """
    if source.startswith("timm://"):
        return _from_timm(source)
    path = _local_path(source)
    data = read_checkpoint(path)
    if "format_version" in data:
        cfg = parse_config(data.pop("config"), path)
        values = flatten(cfg)
        settings = {key: values[key] for key in HIDDEN_SETTINGS}
        return Weights(str(path), data.pop("model"), settings=settings, cfg=cfg, extras=data)

    arrays = data.get("model", data.get("blobs", data))
    state = {
        key.removeprefix("module."): torch.as_tensor(value)
        for key, value in arrays.items()
        if isinstance(value, Tensor | np.ndarray) and not key.endswith("_momentum")
    }
    weights = Weights(source, state)
    if "conv1_w" in state:
        weights.kind = "caffe2"
    elif "stem.conv1.weight" in state:
        weights.kind = "detectron2"
    zoo, beside = _ZOO_URL.search(source), path.with_name("config.yaml")
    if config := config or (f"{zoo[1]}.yaml" if zoo else str(beside) if beside.is_file() else ""):
        values = flatten(get_cfg())
        for _, layer in layers(find_config(config)):
            values |= layer
        weights.settings = {key: values[key] for key in HIDDEN_SETTINGS}
    return weights


def _local_path(source: str) -> Path:
    if "://" in source:
        try:
            return Path(local_path(source))
        except OSError as error:
            raise UserError(f"{source}: cannot be downloaded ({error})") from None
    path = Path(source).expanduser()
    if not path.is_dir():
        return path
    for name in ("model_final.pth", "model_best.pth"):
        if (path / name).is_file():
            return path / name
    raise UserError(f"{path}: holds no model_final.pth or model_best.pth; give a finished run")


def _from_timm(source: str) -> Weights:
    import timm  # Takes seconds, and prediction does without it.

    name = source.removeprefix("timm://")
    try:
        model: Any = timm.create_model(name, pretrained=True)
    except Exception as error:  # Each hub client and network layer has errors of its own.
        raise UserError(
            f"timm cannot load the weights {name} ({str(error).splitlines()[0]}). Check the name "
            "and the network, or train from scratch with MODEL.WEIGHTS ''."
        ) from None
    settings = {
        "INPUT.FORMAT": "RGB",
        "MODEL.PIXEL_MEAN": [round(255 * v, 3) for v in model.pretrained_cfg["mean"]],
        "MODEL.PIXEL_STD": [round(255 * v, 3) for v in model.pretrained_cfg["std"]],
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
    }
    return Weights(source, model.state_dict(), "timm", settings)


def adopt_settings(cfg: CfgNode, weights: Weights, explicit: set[str]) -> None:
    """Give ``cfg`` the pixel and stride settings of ``weights``, unless the user chose others."""
    current = flatten(cfg)
    if weights.settings is None:
        converts = _builds_apn(cfg) and weights.kind == "detector" and not weights.has_apn
        if converts or (weights.source.endswith(".pkl") and cfg.INPUT.FORMAT != "BGR"):
            raise UserError(
                f"{weights.source} does not say which pixel mean, channel order and strides it was "
                "trained with. Set MODEL.WEIGHTS_CONFIG to its config: a file, or a model zoo name "
                "such as COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml."
            )
        return
    for key, value in weights.settings.items():
        if current[key] == value:
            continue
        if key in explicit:
            raise UserError(f"{key} is {current[key]}, but {weights.source} needs {value}")
        set_key(cfg, key, value, weights.source)
        logger.info(f"{key} is {value}, as {weights.source} needs.")
