# The narrow R-CNN of the voc-cpu and voc-fast tables. It inherits from no quick config, so that
# tuning those leaves the tables as they are. It has masks too, if the data has them.
_BASE_: [../apn/mask_rcnn_R_50_APN_1x.yaml, ../recipes/adamw.yaml]
MODEL:
  WEIGHTS: timm://resnet18.a1_in1k
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS: {DEPTH: 18, RES2_OUT_CHANNELS: 64}
  FPN: {OUT_CHANNELS: 64}
  ANCHOR_GENERATOR:
    SIZES: [[16], [32], [64], [128], [256]]
  RPN:
    PRE_NMS_TOPK_TRAIN: 400
    PRE_NMS_TOPK_TEST: 400
    POST_NMS_TOPK_TRAIN: 300
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 128}
  ROI_BOX_HEAD: {FC_DIM: 512}
  ROI_MASK_HEAD: {NUM_CONV: 3, CONV_DIM: 64}
DATASETS:
  TRAIN: []
  TEST: []
INPUT:
  MIN_SIZE_TRAIN: [320, 384, 448, 512, 576, 640]
  MAX_SIZE_TRAIN: 1024
  MIN_SIZE_TEST: 704
  MAX_SIZE_TEST: 1056
  HSV: [0.1, 0.5, 0.4]
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  BACKBONE_LR_FACTOR: 0.2
  EPOCHS: 25
  ITER_RANGE: [800, 2000]
TEST: {AMP: false}
