# YOLOv1's head and recipe, on ResNet-50.
MODEL:
  WEIGHTS: timm://resnet50.tv_in1k
  TIMM: {NAME: resnet50}
  DIAGNET:
    NUM_CLASSES: 20
    HEAD: {NAME: fc, NMS_THRESH_TEST: 0.5}
DATASETS:
  TRAIN: [voc_2007_trainval, voc_2012_trainval]
  TEST: [voc_2007_test]
INPUT:
  LETTERBOX: 448
  SCALE: 0.2
  SHIFT: 0.2
  HSV: [0.0, 0.5, 0.5]
SOLVER:
  IMS_PER_BATCH: 64
  EPOCHS: 135
  # 75, 30 and 30 epochs at 1e-2, 1e-3 and 1e-4.
  MAX_ITER: 34965
  STEPS: [19425, 27195]
  BASE_LR: 0.01
  WARMUP_FACTOR: 0.1
  WEIGHT_DECAY: 0.0005
  CLIP_GRADIENTS: {ENABLED: true, CLIP_TYPE: full_model, CLIP_VALUE: 10.0}
