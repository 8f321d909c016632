# Faster R-CNN on a ResNet-50 pyramid with Detectron2's 1x recipe, from timm's ImageNet weights.
# Only Detectron2's own keys are used.
VERSION: 2
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  WEIGHTS: timm://resnet50.tv_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS:
    DEPTH: 50
    STRIDE_IN_1X1: false
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [p2, p3, p4, p5]
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, POOLER_RESOLUTION: 7}
  ROI_MASK_HEAD: {NUM_CONV: 4, POOLER_RESOLUTION: 14}
DATASETS:
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  STEPS: [60000, 80000]
  MAX_ITER: 90000  # x 16 / 118,287 = 12.2 epochs
