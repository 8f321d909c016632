# Boxes in minutes, on a CPU.
_BASE_: [../Base-DiagNet.yaml, ../recipes/adamw.yaml]
MODEL:
  # tv_in1k weights, at half the backbone's rate, score 2.7 AP less on VOC.
  WEIGHTS: timm://resnet18.a1_in1k
  RESNETS: {DEPTH: 18, RES2_OUT_CHANNELS: 64}
  DIAGNET:
    BOTTOM_UP: build_resnet_backbone
    OUT_CHANNELS: 128
    GRIDS: [20, 20, 10]
    EMBED_DIM: 32
    # Class logits learn slowly in short runs: more GAIN, CLS_WEIGHT and width took VOC from 9 to 17 AP.
    HEAD: {CLS_DIM: 128, CLS_WEIGHT: 1.0, GAIN: 10.0, NMS_THRESH_TEST: 0.6}
INPUT:
  LETTERBOX: 320
  TEST_SQUARE: auto
  MOSAIC: 0.5
  SCALE: 0.3
  SHIFT: 0.1
  HSV: [0.015, 0.4, 0.3]
SOLVER:
  IMS_PER_BATCH: 8
  # This rate and CLS_WEIGHT were chosen on BCCD's val; VOC does best with 0.0005 and 2.
  BASE_LR: 0.001
  BACKBONE_LR_FACTOR: 0.1
  EPOCHS: 25
  ITER_RANGE: [400, 1500]
