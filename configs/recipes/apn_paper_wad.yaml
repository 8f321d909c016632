# The APN paper's WAD recipe: no augmentation, frozen BN, from a Mask R-CNN trained on COCO.
MODEL:
  WEIGHTS: detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x/137260431/model_final_a54504.pkl
  RESNETS: {NORM: FrozenBN}
_BASE_: model_zoo.yaml
DATASETS:
  TRAIN: [wad_2018_train]
  TEST: [wad_2018_val]
INPUT:
  MIN_SIZE_TRAIN: [800]
  MAX_SIZE_TRAIN: 1024
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1024
  RANDOM_FLIP: none
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  STEPS: [100000, 120000]
  MAX_ITER: 140000
