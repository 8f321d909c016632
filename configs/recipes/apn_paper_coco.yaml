# The APN paper's COCO recipe, as it is stated.
INPUT: {MIN_SIZE_TRAIN: [800]}
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.01
  STEPS: [960000, 1280000]
  MAX_ITER: 1440000  # x 2 / 118,287 = 24.3 epochs; the paper says 12.17
