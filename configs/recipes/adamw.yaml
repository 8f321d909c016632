# Fine-tuning from ImageNet weights, by epochs.
SOLVER:
  OPTIMIZER: AdamW
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_BIAS: 0.0
  EMA_DECAY: 0.999
