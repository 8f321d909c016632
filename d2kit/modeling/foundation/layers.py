"""Small layers that the model's parts share."""

from detectron2.layers import Conv2d
from torch import Tensor, nn


def conv_block(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> Conv2d:
    """A convolution, batch norm and SiLU. An even kernel is not padded."""
    return Conv2d(
        in_channels,
        out_channels,
        kernel,
        stride=stride,
        padding=kernel // 2 if kernel % 2 else 0,
        bias=False,
        norm=nn.BatchNorm2d(out_channels),
        activation=nn.SiLU(),
    )


def zero_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Residual(nn.Module):
    """Adds a 3x3 :func:`conv_block` to its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv_block(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x)
