title: DiagNet Table 1 on a frozen ResNet-50, for a CPU
note: >
  The paper's geometry, far below its scale: VOC2007's train alone, 3 epochs, an eighth of the head's
  width and a quarter of YOLOv1's neck's. Compare the order of the rows, not their size. The row
  no-loss is ours.
metrics: [bbox/AP50]
seeds: 3
train_images: 2501
figures: [losses, diagonal_maps]
side_by_side: [yolov1, hard-comp, soft-comp]
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.TIMM.FROZEN: true
  MODEL.DIAGNET.HEAD.FC_DIM: 512
  INPUT.TEST_ZOOM: 1
  # In so short a run, flips alone, a brief warm-up and one late drop of the rate double the AP50.
  INPUT.HSV: [0, 0, 0]
  INPUT.SCALE: 0
  INPUT.SHIFT: 0
  SOLVER.WARMUP_ITERS: 30
  SOLVER.STEPS: [30000]  # of the recipe's 34,965
  SOLVER.IMS_PER_BATCH: 16
  SOLVER.BASE_LR: 0.005
  SOLVER.EPOCHS: 3
  SOLVER.CHECKPOINT_PERIOD: 1000
  TEST.EVAL_PERIOD: 0
rows:
  - name: yolov1
    config: baselines/yolov1_R_50_voc.yaml
    opts:  # On the same map as the graph, so that the rows share their cached features.
      MODEL.DIAGNET.IN_FEATURES: [res4]
      MODEL.DIAGNET.OUT_CHANNELS: 256
      MODEL.DIAGNET.HEAD.IN_FEATURES: [p5]
    paper: {bbox/AP50: 50.7}
  - name: no-loss
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.WEIGHT: 0, MODEL.DIAGNET.DIAGONAL.ALTERNATE: false}
    versus: yolov1
  - name: hard-min
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP50: 52.4}
    versus: no-loss
  - name: hard-comp
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP50: 54.8}
    versus: no-loss
  - name: soft-min
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP50: 54.3}
    versus: no-loss
  - name: soft-comp
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP50: 58.2}
    versus: no-loss
