# The most accurate DiagNet that we have measured: ResNet-50, APN, a residual graph on each level and
# the anchor-free head. The diagonal loss is off, since it gained nothing. See docs/results.md.
_BASE_: [../Base-DiagNet.yaml, ../recipes/adamw.yaml, ../recipes/mosaic_448.yaml]
MODEL:
  WEIGHTS: timm://resnet50.a1_in1k
  FPN: {IN_FEATURES: [res3, res4, res5], NORM: BN}
  DIAGNET:
    # Graphs on APN give 38.9 AP on VOC; on FPN's laterals, 38.5; FPN alone, 38.2.
    BOTTOM_UP: build_resnet_apn_backbone
    IN_FEATURES: [p3, p4, p5]
    OUT_CHANNELS: 0
    FUSE: false
    # GAIN and CLS_WEIGHT keep their defaults: higher ones are unmeasured with ResNet-50.
    HEAD: {CLS_DIM: 128, NMS_THRESH_TEST: 0.6}
SOLVER:
  IMS_PER_BATCH: 32
  BASE_LR: 0.001
  # A quarter of this costs 1.3 AP on VOC; twice, with the norms trained, costs 2.9.
  BACKBONE_LR_FACTOR: 0.2
  EPOCHS: 30
  ITER_RANGE: [600, 0]
