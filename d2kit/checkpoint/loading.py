"""Putting weights into a model: all of them, or saying exactly which were left out."""

import logging
import re

from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.modeling import ResNet
from torch import Tensor, nn

from apn_d2 import APN, convert_fpn_weights
from apn_d2.convert import without_old_buffers
from diagnet_d2 import TimmBackbone

from ..utils.errors import UserError
from .weights import Weights

_CLASS_LAYER = re.compile(r"\.(cls_score|bbox_pred|predictor|cls_branches\.\d+\.2)\.(weight|bias)$")
_MASK_HEAD = "roi_heads.mask_head."
_TIMM_TO_DETECTRON2 = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"bn(\d)\.", r"conv\1.norm."),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)

logger = logging.getLogger(__name__)


def pretrained_part(model: nn.Module) -> nn.Module | None:
    """The ImageNet network under the neck."""
    return next((m for m in model.modules() if isinstance(m, ResNet | TimmBackbone)), None)


def load_weights(model: nn.Module, weights: Weights, fine_tune: bool) -> None:
    """
    Args:
        fine_tune: allow a backbone alone, other classes, and a mask head on one side only.
    """
    if weights.kind != "detector":
        if not fine_tune:
            raise UserError(f"{weights.source} is a backbone alone, not a trained detector")
        _load_backbone(model, weights)
        return
    own = model.state_dict()
    try:
        state = _with_counters(without_old_buffers(weights.state, model), own)
    except ValueError as error:
        raise UserError(
            f"{weights.source}: {error}. Set MODEL.WEIGHTS_CONFIG to the config that they were "
            "trained with."
        ) from None
    if fine_tune:
        state = {k: v for k, v in state.items() if k in own or not k.startswith(_MASK_HEAD)}
        fresh = [
            key
            for key, value in own.items()
            if (key.startswith(_MASK_HEAD) and key not in state)
            or (_CLASS_LAYER.search(key) and key in state and state[key].shape != value.shape)
        ]
        state |= {key: own[key] for key in fresh}
        if fresh:
            layers = ", ".join(dict.fromkeys(key.rpartition(".")[0] for key in fresh))
            logger.info(f"Class and mask layers that are replaced, and start afresh: {layers}")
    if any(isinstance(m, APN) for m in model.modules()) and not weights.has_apn:
        try:
            state = convert_fpn_weights(state, model)
        except ValueError as error:
            raise UserError(f"{weights.source}: {error}") from None
        logger.info(f"Converted the FPN of {weights.source} to an APN with the same outputs.")
    _load_exactly(model, state, weights.source)


def _load_backbone(model: nn.Module, weights: Weights) -> None:
    part, state = pretrained_part(model), dict(weights.state)
    if part is None:
        raise UserError(f"{weights.source}: the model has no ResNet or timm network to take it")
    if isinstance(part, TimmBackbone):
        part = part.model
        # timm's feature extractors flatten some containers, as in "stages.0" to "stages_0".
        flat = {key.replace(".", "_"): key for key in part.state_dict()}
        state = {flat.get(key.replace(".", "_"), key): value for key, value in state.items()}
    elif weights.kind == "timm":
        for pattern, replacement in _TIMM_TO_DETECTRON2:
            state = {re.sub(pattern, replacement, k): v for k, v in state.items()}  # type: ignore[call-overload]
    elif weights.kind == "caffe2":
        logging.getLogger(align_and_update_state_dicts.__module__).setLevel(logging.ERROR)
        state = align_and_update_state_dicts(part.state_dict(), state, c2_conversion=True)
        # These files have their statistics folded into the norms' weights.
        state = {k: v for k, v in part.state_dict().items() if ".running_" in k} | state
    own = part.state_dict()
    # The classifier and stages above the last one in use are not needed. Spare blocks in a stage
    # mean a deeper network.
    stages = {key.partition(".")[0] for key in own} if isinstance(part, ResNet) else set()
    state = {k: v for k, v in state.items() if k in own or k.partition(".")[0] in stages}
    _load_exactly(part, _with_counters(state, own), weights.source)


def _with_counters(state: dict[str, Tensor], own: dict[str, Tensor]) -> dict[str, Tensor]:
    """Batch norms count their steps and frozen ones do not; either loads the other's weights."""
    counters = {key: value for key, value in own.items() if key.endswith("num_batches_tracked")}
    return counters | {k: v for k, v in state.items() if k in own or "num_batches" not in k}


def _load_exactly(model: nn.Module, state: dict[str, Tensor], source: str) -> None:
    own = model.state_dict()
    faults = [f"{key} is missing" for key in own if key not in state]
    faults += [f"{key} is not in the model" for key in state if key not in own]
    faults += [
        f"{key} has shape {tuple(state[key].shape)}, not {tuple(value.shape)}"
        for key, value in own.items()
        if key in state and state[key].shape != value.shape
    ]
    if faults:
        raise UserError(
            f"{source} does not fit this config's model in {len(faults)} weights: "
            f"{'; '.join(faults[:3])}. Use the config and classes that it was trained with."
        )
    model.load_state_dict(state)
