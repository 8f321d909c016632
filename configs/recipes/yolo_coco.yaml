# The anchor-free head's usual recipe. The DiagNet paper gives no schedule, so 100 epochs is ours.
_BASE_: mosaic_448.yaml
MODEL:
  WEIGHTS: timm://darknet53.c2ns_in1k
  DIAGNET:
    HEAD: {LOSS_WEIGHT: 32.0}  # the batch size
DATASETS:
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
SOLVER:
  IMS_PER_BATCH: 32
  EPOCHS: 100
  BASE_LR: 0.01
  BASE_LR_END: 0.0001
  LR_SCHEDULER_NAME: WarmupLinearLR
  WARMUP_ITERS: 11000  # 3 epochs
  MOMENTUM: 0.937
  NESTEROV: true
  WEIGHT_DECAY: 0.0005
  WEIGHT_DECAY_BIAS: 0.0
  EMA_DECAY: 0.9999
  CLIP_GRADIENTS: {ENABLED: true, CLIP_TYPE: full_model, CLIP_VALUE: 10.0}
