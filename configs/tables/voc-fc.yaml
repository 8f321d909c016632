title: The diagonal loss under the paper's fully connected head, small enough for a CPU (ours)
note: The paper's structure on a frozen ResNet-18. docs/results.md has these runs with `--data`.
metrics: [bbox/AP, bbox/AP50, overlapping/AP]
seeds: 2
train_images: 2501
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.BACKBONE.FREEZE_AT: 5
  MODEL.RESNETS.OUT_FEATURES: [res4]
  MODEL.DIAGNET.IN_FEATURES: [res4]
  MODEL.DIAGNET.OUT_CHANNELS: 0
  MODEL.DIAGNET.RESIDUAL: false
  MODEL.DIAGNET.FUSE: false
  MODEL.DIAGNET.GRIDS: [16]
  MODEL.DIAGNET.EMBED_DIM: 128
  MODEL.DIAGNET.HEAD.NAME: fc
  MODEL.DIAGNET.HEAD.IN_FEATURES: [p4]
  MODEL.DIAGNET.HEAD.FC_GRID: 4
  MODEL.DIAGNET.HEAD.FC_DIM: 1024
  MODEL.DIAGNET.HEAD.NMS_THRESH_TEST: 0.5
  INPUT.LETTERBOX: 256
  INPUT.TEST_ZOOM: 1
  INPUT.MOSAIC: 0
  INPUT.WARP_FEATURES: false
  SOLVER.IMS_PER_BATCH: 16
  SOLVER.BASE_LR: 0.0003
  SOLVER.EPOCHS: 5
  TEST.AMP: true
  TEST.EVAL_PERIOD: 0
rows:
  - {name: none, config: quick/diagnet_R_18.yaml}
  - name: joint
    config: quick/diagnet_R_18.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.WEIGHT: 1}
    versus: none
  - name: alternating
    config: quick/diagnet_R_18.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.WEIGHT: 1, MODEL.DIAGNET.DIAGONAL.ALTERNATE: true}
    versus: none
