"""A timm network as a Detectron2 backbone, with nothing added to it."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from .transformer import TransformerBlocks, is_traceable

# The options with which timm's networks of a fixed input size take any size.
_ANY_SIZE_OPTIONS = ({"dynamic_img_size": True}, {"strict_img_size": False})


class _Map(NamedTuple):
    index: int  # type: ignore[assignment]
    channels: int
    reduction: int

    @property
    def stride(self) -> int:
        """The nearest power of two, such as 16 for patches of 14 pixels."""
        return 2 ** round(math.log2(self.reduction))


def _skeleton(name: str, **options: Any) -> Any:
    """The network without any storage."""
    import timm  # Takes seconds, and Detectron2's own backbones do without it.

    if not timm.is_model(name):
        raise ValueError(f"MODEL.TIMM.NAME: timm has no model {name!r}")
    try:
        with torch.device("meta"):
            return timm.create_model(name, **options)
    except NotImplementedError:
        # RegNet computes its widths with tensors.
        with torch.random.fork_rng(devices=[]):
            return timm.create_model(name, **options).to("meta")


@cache
def _maps(name: str) -> dict[str, _Map]:
    try:
        info = _skeleton(name, features_only=True).feature_info.info
    except RuntimeError as error:
        raise ValueError(f"MODEL.TIMM.NAME: {name} gives no feature maps ({error})") from None
    maps = [_Map(n, i["num_chs"], i["reduction"]) for n, i in enumerate(info)]
    if len({m.reduction for m in maps}) == 1:
        return {f"block{m.index + 1}": m for m in maps}
    return {f"res{int(math.log2(m.stride))}": m for m in maps}


def available_maps(name: str) -> list[str]:
    """The maps of a timm network, shallowest first.

    They are named as ResNet's of the same stride: res2 is stride 4 and res5 is stride 32. A plain
    ViT keeps one stride, so its maps are block1, block2 and so on.
    """
    return list(_maps(name))


def is_plain(name: str) -> bool:
    """Whether all maps of the network have one stride."""
    return len({m.stride for m in _maps(name).values()}) == 1


@cache
def traces_at_any_size(name: str) -> bool:
    """Whether a trace of the network, as for ONNX, holds at other sizes too. Swin's does not."""
    options, _ = _sizing(name)
    return not options or is_traceable(_skeleton(name, **options))


@cache
def _sizing(name: str) -> tuple[dict[str, bool], tuple[int, int] | None]:
    """The options that free the network's input size or, without any, the one size it takes."""
    from timm.layers import PatchEmbed
    from timm.models import VisionTransformer

    skeleton = _skeleton(name)
    facts = skeleton.pretrained_cfg
    if not facts.get("fixed_input_size"):
        return {}, None
    # A trial imports PyTorch's compiler, which takes a second.
    if type(skeleton) is VisionTransformer and type(skeleton.patch_embed) is PatchEmbed:
        return _ANY_SIZE_OPTIONS[0], None
    # Some networks ignore an option that they do not know, so each is tried on an odd size.
    unit = max(m.reduction for m in _maps(name).values())
    for options in _ANY_SIZE_OPTIONS:
        try:
            with torch.device("meta"):
                _skeleton(name, **options).eval()(torch.empty(1, 3, 3 * unit, 5 * unit))
        except (AssertionError, RuntimeError, TypeError):
            continue
        return options, None
    return {}, tuple(facts["input_size"][1:])


def _flat(key: str) -> str:
    """A name that a parameter has both in timm's classifier and in its feature extractors.

    Those flatten some containers, as in "stages.0" to "stages_0", or wrap the whole in "model".
    """
    return key.removeprefix("model.").replace(".", "_")


class TimmBackbone(Backbone):
    """Takes images whose sides are multiples of 32, and gives maps whose strides are powers of 2.

    A network with patches of 14 pixels sees the images resized by 14 / 16. One that timm can build
    for a single size only sees them resized to that size, and its maps are resized back.
    """

    @configurable
    def __init__(
        self,
        *,
        name: str,
        out_features: list[str],
        pretrained: bool = False,
        frozen: bool = False,
        in_channels: int = 3,
    ) -> None:
        """
        Args:
            out_features: some of :func:`available_maps`. Deeper layers are not built.
        """
        import timm

        super().__init__()
        if not out_features or not set(out_features) <= _maps(name).keys():
            raise ValueError(f"{name} has the maps {available_maps(name)}, not {out_features}")
        maps = {f: m for f, m in _maps(name).items() if f in out_features}
        indices = [m.index for m in maps.values()]
        options: dict[str, Any]
        options, self._only_size = _sizing(name)
        options = options | {"pretrained": pretrained, "in_chans": in_channels}
        self.name = name
        self.model: nn.Module
        if is_plain(name):
            self.model = TransformerBlocks(timm.create_model(name, **options), indices)
        else:
            self.model = timm.create_model(name, features_only=True, out_indices=indices, **options)
        self._out_features = list(maps)
        self._out_feature_strides = {f: m.stride for f, m in maps.items()}
        self._out_feature_channels = {f: m.channels for f, m in maps.items()}
        self._deepest = maps[self._out_features[-1]]
        self._channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        if frozen:
            self.tune_last(0)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec, out_features: list[str]) -> dict:
        return {
            "name": cfg.MODEL.TIMM.NAME,
            "out_features": out_features,
            "pretrained": cfg.MODEL.TIMM.PRETRAINED,
            "frozen": cfg.MODEL.TIMM.FROZEN,
            "in_channels": input_shape.channels,
        }

    @property
    def frozen(self) -> bool:
        """Whether the maps depend on the images alone, in training too."""
        return not any(p.requires_grad for p in self.parameters())

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Map images (N, 3, H, W) to features (N, C, H / stride, W / stride) by name."""
        height, width = x.shape[2:]
        stride, reduction = self._deepest.stride, self._deepest.reduction
        if self._only_size is not None:
            x = F.interpolate(x, self._only_size, mode="bilinear")
        elif reduction != stride:
            size = (height // stride * reduction, width // stride * reduction)
            x = F.interpolate(x, size, mode="bilinear")
        maps = dict(zip(self._out_features, self.model(x), strict=True))
        if self._channels_last:
            maps = {f: m.permute(0, 3, 1, 2) for f, m in maps.items()}
        # A network with one input size, or with unpadded convolutions, gives other sizes.
        for f, s in self._out_feature_strides.items():
            size = (height // s, width // s)
            if self._only_size is not None or maps[f].shape[2] < size[0]:
                maps[f] = F.interpolate(maps[f], size, mode="bilinear")
        return maps

    def train(self, mode: bool = True) -> Self:
        """Layers without a trained parameter stay in eval mode."""
        super().train(mode)
        for module in self.model.modules():
            trained = [p.requires_grad for p in module.parameters()]
            if trained and not any(trained):
                module.eval()
        return self

    def parameter_depths(self) -> dict[str, int]:
        """The depth of each of :meth:`named_parameters`: 0 for the stem, and 1 more a block."""
        from timm.models import group_parameters

        whole = _skeleton(self.name)
        groups = group_parameters(whole, whole.group_matcher(coarse=False), reverse=True)
        by_flat_name = {_flat(key): group for key, group in groups.items()}
        own = {key: by_flat_name[_flat(key)] for key, _ in self.model.named_parameters()}
        in_use = sorted(set(own.values()))
        return {f"model.{key}": in_use.index(group) for key, group in own.items()}

    def tune_last(self, blocks: int) -> None:
        """Train the deepest ``blocks`` depths and freeze the rest. 0 freezes everything."""
        depths = self.parameter_depths()
        last_frozen = max(depths.values()) - blocks
        for key, parameter in self.named_parameters():
            parameter.requires_grad_(depths[key] > last_frozen)
        self.train(self.training)

    def load_timm_state(self, state: Mapping[str, Tensor]) -> None:
        """Load ``timm.create_model(name).state_dict()``, less the layers that were not built."""
        given = {_flat(key): value for key, value in state.items()}
        own = self.model.state_dict()
        wrong = [
            key
            for key, value in own.items()
            if _flat(key) not in given or given[_flat(key)].shape != value.shape
        ]
        if wrong:
            raise ValueError(f"{len(wrong)} weights do not fit {self.name}, such as {wrong[:3]}")
        self.model.load_state_dict({key: given[_flat(key)] for key in own})
