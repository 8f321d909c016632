# The model alone, with fused residual graphs on Darknet-53. It needs only add_diagnet_config.
VERSION: 2
MODEL:
  META_ARCHITECTURE: DiagNet
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_diagnet_backbone}
  TIMM: {NAME: darknet53}
  # For MODEL.DIAGNET.BOTTOM_UP build_resnet_backbone.
  RESNETS:
    STRIDE_IN_1X1: false
    OUT_FEATURES: [res3, res4, res5]
INPUT: {FORMAT: RGB}
