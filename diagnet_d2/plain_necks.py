"""The necks without a graph that DiagNet is compared with."""

from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from torch import Tensor, nn

from .bottom_up import build_bottom_up


class ConvNeck(Backbone):
    """YOLOv1's four 3x3 convolutions on one map; the second halves its resolution."""

    def __init__(self, bottom_up: Backbone, in_feature: str, channels: int) -> None:
        super().__init__()
        shape = bottom_up.output_shape()[in_feature]
        self.bottom_up = bottom_up
        self.in_feature = in_feature
        self.convs = nn.Sequential(
            *(
                Conv2d(
                    channels if i else shape.channels,
                    channels,
                    3,
                    stride=2 if i == 1 else 1,
                    padding=1,
                    bias=False,
                    norm=nn.BatchNorm2d(channels),
                    activation=nn.LeakyReLU(0.1),
                )
                for i in range(4)
            )
        )
        name = f"p{shape.stride.bit_length()}"
        self._out_features = [name]
        self._out_feature_strides = {name: 2 * shape.stride}
        self._out_feature_channels = {name: channels}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {self._out_features[0]: self.convs(self.bottom_up(x)[self.in_feature])}


@BACKBONE_REGISTRY.register()
def build_conv_neck_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ConvNeck:
    node = cfg.MODEL.DIAGNET
    return ConvNeck(build_bottom_up(cfg, input_shape), node.IN_FEATURES[-1], node.OUT_CHANNELS)


@BACKBONE_REGISTRY.register()
def build_plain_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """Detectron2's FPN on ``MODEL.DIAGNET.BOTTOM_UP``, with no level above the last input."""
    node = cfg.MODEL.DIAGNET
    bottom_up = build_bottom_up(cfg, input_shape)
    return FPN(bottom_up, node.IN_FEATURES, node.OUT_CHANNELS, norm=cfg.MODEL.FPN.NORM)
