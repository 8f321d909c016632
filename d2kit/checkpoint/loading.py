"""Putting weights into a model: all of them, or saying exactly which were left out."""

import logging
import re

import torch
from detectron2.checkpoint.c2_model_loading import convert_basic_c2_names
from torch import Tensor, nn

from apn_d2 import APN, convert_fpn_weights
from apn_d2.convert import without_old_buffers
from timm_d2 import TimmBackbone

from ..modeling.building import keys_read
from ..modeling.interface import PaddedModel
from ..utils.errors import UserError
from .classes import carry_classes
from .weights import TIMM_SCHEME, Weights

_TIMM_TO_DETECTRON2 = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"bn(\d)\.", r"conv\1.norm."),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)
# Layers with an output for each keypoint, or for each class of stuff.
_SIZED_BY_DATA = ("roi_heads.keypoint_head.score_lowres.", "sem_seg_head.predictor.")

logger = logging.getLogger(__name__)


def load_weights(model: PaddedModel, weights: Weights, fine_tune: bool) -> None:
    """
    Args:
        fine_tune: allow a backbone alone, other classes, and optional parts on one side only.
    """
    if weights.kind != "detector":
        if not fine_tune:
            raise UserError(f"{weights.source} is a backbone alone, not a trained detector")
        _load_backbone(model, weights)
        return
    network = model.network
    own = network.state_dict()
    try:
        state = _with_counters(without_old_buffers(weights.state, network), own)
    except ValueError as error:
        raise UserError(
            f"{weights.source}: {error}. Set MODEL.WEIGHTS_CONFIG to the config that they were "
            "trained with."
        ) from None
    if fine_tune or set(weights.classes) == set(model.cfg.DATASETS.CLASSES):
        state |= carry_classes(model, state, weights, fine_tune)
    if fine_tune:
        state = _with_own_parts(state, own, model)
    if _needs_conversion(network, weights):
        try:
            state = convert_fpn_weights(state, network)
        except ValueError as error:
            raise UserError(f"{weights.source}: {error}") from None
        logger.info(f"Converted the FPN of {weights.source} to an APN with the same outputs.")
    _load_exactly(network, state, weights.source)


def _with_own_parts(
    state: dict[str, Tensor], own: dict[str, Tensor], model: PaddedModel
) -> dict[str, Tensor]:
    """Leave out the optional parts that the model lacks, and keep those that the weights lack."""
    for name, prefix in model.optional_parts().items():
        state = {k: v for k, v in state.items() if k in own or not k.startswith(prefix)}
        fresh = {k: v for k, v in own.items() if k.startswith(prefix) and k not in state}
        if any(value.is_floating_point() for value in fresh.values()):
            logger.info(f"The weights have no {name}, so its layers start afresh.")
        state |= fresh
    free = (*_SIZED_BY_DATA, *model.users_parts())
    spare = [key for key in state if key.startswith(free) and key not in own]
    unfit = [
        key
        for key, value in own.items()
        if key.startswith(free) and (key not in state or state[key].shape != value.shape)
    ]
    for keys, fate in ((spare, "are left out"), (unfit, "start afresh")):
        if layers := sorted({key.rpartition(".")[0] for key in keys}):
            logger.warning(
                f"The weights and the model differ, so these {fate}: {', '.join(layers)}"
            )
    return {k: v for k, v in state.items() if k not in spare} | {key: own[key] for key in unfit}


def _needs_conversion(network: nn.Module, weights: Weights) -> bool:
    """Whether the model has an APN where the weights have an FPN."""
    if not any(isinstance(module, APN) for module in network.modules()):
        return False
    if any(".fusion." in key or ".attention." in key for key in weights.state):
        return False
    # An APN without gates and with add fusion has only FPN's weights.
    return weights.plan is None or "MODEL.APN.FUSION" not in keys_read(weights.plan.cfg)


def _load_backbone(model: PaddedModel, weights: Weights) -> None:
    part = model.pretrained_part()
    if part is None:
        raise UserError(f"{weights.source}: the model has no ResNet or timm network to take it")
    if isinstance(part, TimmBackbone):
        _load_timm_network(part, weights)
    else:
        _load_resnet(part, model.pretrained_head(), weights)


def _load_timm_network(part: TimmBackbone, weights: Weights) -> None:
    architecture = weights.source.removeprefix(TIMM_SCHEME).partition(".")[0]
    if weights.kind != "timm" or architecture != part.name.partition(".")[0]:
        raise UserError(
            f"{weights.source} is not of the network {part.name}. --backbone sets both alike."
        )
    try:
        part.load_timm_state(weights.state)
    except ValueError as error:
        raise UserError(f"{weights.source}: {error}") from None


def _load_resnet(part: nn.Module, head: dict[str, nn.Module], weights: Weights) -> None:
    whole = nn.ModuleDict(dict(part.named_children()) | head)
    own, state = whole.state_dict(), dict(weights.state)
    if weights.kind == "timm":
        for pattern, replacement in _TIMM_TO_DETECTRON2:
            state = {re.sub(pattern, replacement, k): v for k, v in state.items()}  # type: ignore[call-overload]
    elif weights.kind == "caffe2":
        state = dict(zip(convert_basic_c2_names(list(state)), state.values(), strict=True))
        # Detectron2 does not use their convolutions' biases either.
        state = {k: v for k, v in state.items() if k in own or not k.endswith(".bias")}
        # These files have their statistics folded into the norms' weights.
        means = {k: v for k, v in own.items() if k.endswith(".running_mean")}
        variances = {k: torch.ones_like(v) for k, v in own.items() if k.endswith(".running_var")}
        state = means | variances | state
    # The classifier and stages above the last one in use are not needed. Spare blocks in a stage
    # mean a deeper network.
    stages = tuple(f"{name}." for name in whole)
    state = {
        key: value
        for key, value in state.items()
        if key.startswith(stages) and not key.startswith("stem.fc.")
    }
    # A deformable convolution starts as a plain one.
    state = {key: value for key, value in own.items() if ".conv2_offset." in key} | state
    _load_exactly(whole, _with_counters(state, own), weights.source)
    if weights.network is not None and not _computes_the_same(part, weights.network):
        raise UserError(
            f"{weights.source} fits Detectron2's ResNet, but is of a network that computes "
            "something else. Use plain ResNet weights, or give the network itself as --backbone."
        )


@torch.no_grad()
def _computes_the_same(resnet: nn.Module, reference: nn.Module) -> bool:
    """Layers without weights, such as a blur or another activation, show only in the outputs."""
    image = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    expected = reference.forward_intermediates(image, intermediates_only=True)  # type: ignore[operator]
    by_shape = {stage.shape: stage for stage in expected}
    was_training = resnet.training
    outputs = resnet.eval()(image).values()
    resnet.train(was_training)
    # A dilated stage has no counterpart.
    pairs = [(stage, by_shape[stage.shape]) for stage in outputs if stage.shape in by_shape]
    return all((ours - theirs).norm() <= 1e-3 * theirs.norm() for ours, theirs in pairs)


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
