# The default model: a frozen DINOv2 trunk under APN, the anchor-free head and two box refiners.
VERSION: 2
MODEL:
  META_ARCHITECTURE: FoundationDetector
  WEIGHTS: timm://vit_small_patch14_dinov2.lvd142m
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_foundation_backbone}
  TIMM: {NAME: vit_small_patch14_dinov2, FROZEN: true}
  DIAGNET:
    HEAD:
      IN_FEATURES: [p4, p5]
      BOX_DIM: 48
      CLS_DIM: 32
      CLS_WEIGHT: 1.0
      GAIN: 3.0
      NMS_THRESH_TEST: 0.6
INPUT: {FORMAT: RGB}
