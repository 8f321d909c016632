# The most accurate R-CNN that we have measured, with masks if the data has them. Larger images and
# more epochs are likely to help, and are unmeasured. See docs/results.md.
_BASE_: [mask_rcnn_R_50_APN_1x.yaml, ../recipes/adamw.yaml, ../recipes/mosaic_448.yaml]
MODEL:
  WEIGHTS: timm://resnet50.a1_in1k
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 256}
DATASETS:
  TRAIN: []
  TEST: []
INPUT: {LETTERBOX: 320}
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0004
  BACKBONE_LR_FACTOR: 0.4
  EPOCHS: 10
  ITER_RANGE: [600, 0]
