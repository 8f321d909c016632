"""Start an APN model from a trained FPN model, with the same outputs."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from .apn import APN

# Settings that change what weights compute, though any state dict loads under any of them.
HIDDEN_SETTINGS = (
    "INPUT.FORMAT",
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.RESNETS.STRIDE_IN_1X1",
    "MODEL.FPN.FUSE_TYPE",
)


def match_fpn_config(cfg: CfgNode, source: CfgNode) -> None:
    """Copy :data:`HIDDEN_SETTINGS` from an FPN model's config to ``cfg``, before it is built."""
    if source.MODEL.FPN.FUSE_TYPE != "sum":
        raise ValueError("Only an FPN with MODEL.FPN.FUSE_TYPE 'sum' converts to APN")
    for key in HIDDEN_SETTINGS:
        value: Any = source
        for part in key.split("."):
            value = value[part]
        cfg.merge_from_list([key, value])


def without_old_buffers(state: Mapping[str, Any], model: nn.Module) -> dict[str, Tensor]:
    """Drop the buffers that Detectron2 no longer stores. Pixel statistics must be ``model``'s."""
    tensors = {k: torch.as_tensor(v) for k, v in state.items() if "cell_anchors" not in k}
    for key in ("pixel_mean", "pixel_std"):
        if key in tensors:
            stored, own = tensors.pop(key).flatten().float().cpu(), model.get_buffer(key).flatten()
            if stored.shape != own.shape or not torch.allclose(stored, own.float().cpu()):
                values = [round(value, 3) for value in stored.tolist()]
                raise ValueError(f"The weights need MODEL.{key.upper()} {values}")
    return tensors


def convert_fpn_weights(state: Mapping[str, Any], model: nn.Module) -> dict[str, Tensor]:
    """Turn an FPN model's state dict into one that ``model`` loads strictly.

    The outputs are the same if ``model`` was built after :func:`match_fpn_config`.

    Args:
        state: tensors or arrays by name. It is not changed.
        model: a detector or backbone that holds an :class:`APN` with "conv" fusion.
    """
    necks = {name: m for name, m in model.named_modules() if isinstance(m, APN)}
    if not necks:
        raise ValueError("The model has no APN neck")
    added: dict[str, Tensor] = {}
    for name, neck in necks.items():
        if not neck.fusion:
            raise ValueError("Only MODEL.APN.FUSION 'conv' can compute what FPN computes")
        prefix = f"{name}." if name else ""
        for index, level in enumerate(neck.levels):
            added |= {f"{prefix}fusion.{level}.{k}": v for k, v in neck.fpn_fusion(index).items()}
        for key, value in neck.attention.state_dict(prefix=f"{prefix}attention.").items():
            added[key] = torch.zeros_like(value) if ".fc2." in key else value.clone()
    if added.keys() & state.keys():
        raise ValueError("These weights are already an APN model's")

    converted = without_old_buffers(state, model) | added
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    wrong = sorted(shapes.keys() ^ converted.keys())
    wrong += [k for k in shapes if k in converted and converted[k].shape != shapes[k]]
    if wrong:
        raise ValueError(f"{len(wrong)} weights do not fit the model, such as {wrong[:3]}")
    return converted
