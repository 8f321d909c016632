_BASE_: Base-RCNN.yaml
MODEL:
  META_ARCHITECTURE: RetinaNet
  BACKBONE: {NAME: build_retinanet_resnet_fpn_backbone}
  RESNETS: {OUT_FEATURES: [res3, res4, res5]}
  FPN: {IN_FEATURES: [res3, res4, res5]}
  ANCHOR_GENERATOR:
    # Each level's size times 2^0, 2^(1/3) and 2^(2/3).
    SIZES:
      - [32, 40.3175, 50.7968]
      - [64, 80.6349, 101.5937]
      - [128, 161.2699, 203.1873]
      - [256, 322.5398, 406.3747]
      - [512, 645.0796, 812.7493]
  RETINANET: {SMOOTH_L1_LOSS_BETA: 0.0}
SOLVER: {BASE_LR: 0.01}
