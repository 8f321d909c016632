# The default model: a pretrained trunk under APN, the anchor-free head and two box refiners.
# docs/default.md says how the plan chooses each value that is auto.
VERSION: 2
MODEL:
  META_ARCHITECTURE: FoundationDetector
  WEIGHTS: auto
  MASK_ON: auto
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_foundation_backbone}
  TIMM: {NAME: auto, FROZEN: auto}
  RESNETS: {STRIDE_IN_1X1: false}  # as timm's weights have it
  FOUNDATION: {TRUNK_FEATURES: auto, CHANNELS: auto, BOXES_PER_IMAGE: auto, MASKS_PER_IMAGE: auto}
  DIAGNET:
    HEAD:
      IN_FEATURES: auto
      BOX_DIM: 48
      CLS_DIM: 32
      CLS_WEIGHT: 1.0
      GAIN: 3.0
      NMS_THRESH_TEST: 0.6
INPUT:
  FORMAT: RGB
  LETTERBOX: auto
  WINDOW: auto
  TEST_SQUARE: auto
  MOSAIC: auto
  MOSAIC_UNTIL: 0.85
  SCALE: auto
  STRETCH: 0.1
  HSV: [0.015, 0.3, 0.25]
SOLVER:
  OPTIMIZER: Muon  # 7 AP above AdamW on VOC after 500 steps
  IMS_PER_BATCH: auto
  MAX_ITER: auto
  BASE_LR: 0.0055
  BASE_LR_END: 0.0001
  LR_SCHEDULER_NAME: WarmupLinearLR
  HOLD: 0.3
  WARMUP_ITERS: 30
  WARMUP_FACTOR: 0.03
  WEIGHT_DECAY: 0.1
  WEIGHT_DECAY_BIAS: 0.0
  EMA_DECAY: 0.998
  TUNE: {BLOCKS: auto, FROM: auto}
  BACKBONE_LR_FACTOR: auto
  LAYER_DECAY: auto
# Neither has run on a GPU with this model.
SPEED: {COMPILE: never, CUDA_GRAPHS: false}
