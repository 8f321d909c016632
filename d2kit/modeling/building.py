"""From a config to a model. This is the one place that tells the kinds of model apart."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, PanopticFPN
from detectron2.modeling.meta_arch.dense_detector import DenseDetector
from torch import nn

from diagnet_d2 import DiagNet

from ..config import Settings, with_values
from ..config.tasks import model_is
from ..config.usage import is_the_models
from ..rcnn import BatchedCascadeROIHeads, BatchedROIHeads, BatchedRPN, roi_heads, rpn
from ..utils.errors import UserError
from . import baselines  # noqa: F401  (registers FCOS)
from .batched import BatchedRCNN, PaddedDiagNet, PaddedFoundation, PaddedRCNN
from .deformable import use_torchvision
from .foundation import FoundationDetector
from .interface import PaddedModel
from .stock import StockDense, StockModel, StockPanoptic, StockRCNN

_STOCK_RCNN = {
    "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
    "MODEL.PROPOSAL_GENERATOR.NAME": "RPN",
}
_BATCHED_HEADS = {"StandardROIHeads": BatchedROIHeads, "CascadeROIHeads": BatchedCascadeROIHeads}


def build_model(cfg: CfgNode) -> PaddedModel:
    """The model, on the CPU. With SPEED.FAST, batched heads replace stock ones where they can."""
    heads = _BATCHED_HEADS.get(cfg.MODEL.ROI_HEADS.NAME) if cfg.SPEED.FAST else None
    if heads and not rpn.unmet(cfg, _STOCK_RCNN | rpn.REQUIRED | roi_heads.REQUIRED):
        batched = {
            "MODEL.PROPOSAL_GENERATOR.NAME": BatchedRPN.__name__,
            "MODEL.ROI_HEADS.NAME": heads.__name__,
        }
        network = _build_network(with_values(cfg, batched))
    else:
        network = _build_network(cfg)
    use_torchvision(network)
    model = _interface(network)(network, cfg)
    # A head that was written for Detectron2 may call ``view`` on its maps, which this would break.
    if cfg.SPEED.FAST and (model.fixed_shapes or not model.users_parts()):
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def _build_network(cfg: CfgNode) -> nn.Module:
    try:
        return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg)
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(f"The config does not describe a model: {error}") from None


def _interface(network: nn.Module) -> type[PaddedModel]:
    if isinstance(network, FoundationDetector):
        return PaddedFoundation
    if isinstance(network, DiagNet):
        return PaddedDiagNet
    if isinstance(network, DenseDetector):
        return StockDense
    if isinstance(network, PanopticFPN):
        return StockPanoptic
    if not isinstance(network, GeneralizedRCNN):
        return StockModel
    if type(network) is not GeneralizedRCNN or not isinstance(
        network.proposal_generator, BatchedRPN
    ):
        return StockRCNN
    if isinstance(network.roi_heads, BatchedROIHeads):
        return BatchedRCNN
    return PaddedRCNN if isinstance(network.roi_heads, BatchedCascadeROIHeads) else StockRCNN


def resizes_by_itself(cfg: CfgNode) -> bool:
    """Whether the model follows MODEL.DIAGNET.SCALE_TEST under Detectron2's own tools."""
    return model_is(cfg, DiagNet)


def keys_to_check(settings: Settings) -> frozenset[str] | None:
    """:func:`keys_read`, which takes a moment, if the user gave a key that is up to the model."""
    changed = [k for k in settings.given if settings.has_new_value(k) or settings.is_auto(k)]
    asked = any(map(is_the_models, changed))
    return keys_read(settings.config()) if asked else None


def keys_read(cfg: CfgNode) -> frozenset[str]:
    """The keys that building the model reads. No other key can change it."""
    read: set[str] = set()

    def watch(node: CfgNode, prefix: str) -> CfgNode:
        class Watched(CfgNode):
            def __getitem__(self, name: str) -> Any:
                read.add(prefix + name)
                return super().__getitem__(name)

            def get(self, name: str, default: Any = None) -> Any:
                return self[name] if name in self else default  # noqa: SIM401

        watched = Watched()
        for name, value in node.items():
            watched[name] = (
                watch(value, f"{prefix}{name}.") if isinstance(value, CfgNode) else value
            )
        return watched

    with torch.random.fork_rng(devices=[]):
        _build_network(watch(with_values(cfg, {"MODEL.TIMM.PRETRAINED": False}), ""))
    return frozenset(read)
