"""Detectron2's deformable convolutions on torchvision's operator.

Their own kernels cannot train on a CPU, and fail under bfloat16 autocast. The weights stay.
"""

from detectron2.layers import DeformConv, ModulatedDeformConv
from torch import Tensor, nn
from torchvision.ops import deform_conv2d


class _OnTorchvision(DeformConv):
    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        geometry = self.stride, self.padding, self.dilation
        mask = None if mask is None else mask.float()
        x = deform_conv2d(x.float(), offset.float(), self.weight, self.bias, *geometry, mask=mask)
        x = x if self.norm is None else self.norm(x)
        return x if self.activation is None else self.activation(x)


def use_torchvision(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) in (DeformConv, ModulatedDeformConv):
            module.__class__ = _OnTorchvision
