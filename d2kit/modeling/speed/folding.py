"""Fixed batch norms folded into the convolutions before them."""

from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F


def _affine(conv: Conv2d) -> tuple[Tensor, Tensor]:
    """The scale (C, 1, 1, 1) and shift (C,) that a convolution's norm applies."""
    norm = conv.norm
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale


class FoldedConv2d(Conv2d):
    """Scales its weights by its frozen norm, not its output. Its state dict is unchanged."""

    scale: Tensor
    shift: Tensor

    def refresh(self, *_: Any) -> None:
        for name, value in zip(("scale", "shift"), _affine(self), strict=True):
            self.register_buffer(name, value, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups
        x = F.conv2d(x, self.weight * self.scale, self.shift, *geometry)
        return x if self.activation is None else self.activation(x)


def fold_for_training(model: nn.Module) -> None:
    for conv in model.modules():
        if type(conv) is Conv2d and type(conv.norm) is FrozenBatchNorm2d and conv.bias is None:
            conv.__class__ = FoldedConv2d
            conv.refresh()
            conv.register_load_state_dict_post_hook(FoldedConv2d.refresh)


@torch.no_grad()
def fold_for_inference(model: nn.Module) -> None:
    """Remove the norms for good."""
    for layer in list(model.modules()):
        foldable = type(getattr(layer, "norm", None)) in (FrozenBatchNorm2d, nn.BatchNorm2d)
        if type(layer) is Conv2d and foldable and layer.bias is None:
            scale, shift = _affine(layer)
            layer.weight *= scale
            layer.bias, layer.norm = nn.Parameter(shift), None


def cast_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Store the weights of products as ``dtype``, to spare autocast casting them in each call."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            for parameter in layer.parameters(recurse=False):
                parameter.data = parameter.data.to(dtype)
