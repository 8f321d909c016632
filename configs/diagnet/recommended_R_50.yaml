_BASE_: [../Base-DiagNet.yaml, ../recipes/adamw.yaml, ../recipes/mosaic_448.yaml]
MODEL:
  WEIGHTS: timm://resnet50.a1_in1k
  FPN: {IN_FEATURES: [res3, res4, res5], NORM: BN}
  DIAGNET:
    BOTTOM_UP: build_resnet_backbone
    HEAD: {CLS_DIM: 128, NMS_THRESH_TEST: 0.6}
SOLVER:
  IMS_PER_BATCH: 32
  BASE_LR: 0.001
  BACKBONE_LR_FACTOR: 0.2
  EPOCHS: 30
