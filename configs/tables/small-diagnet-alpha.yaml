title: DiagNet Figure 10 on a frozen ResNet-50, for a CPU
note: As small-diagnet-1, at half the side and for 2 epochs. Compare the order of the rows, not their size.
metrics: [bbox/AP50]
seeds: 3
train_images: 2501
sweep: alpha
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.TIMM.FROZEN: true
  MODEL.DIAGNET.HEAD.FC_DIM: 512
  MODEL.DIAGNET.GRIDS: [14]
  INPUT.LETTERBOX: 224
  INPUT.TEST_ZOOM: 1
  INPUT.HSV: [0, 0, 0]
  INPUT.SCALE: 0
  INPUT.SHIFT: 0
  SOLVER.WARMUP_ITERS: 30
  SOLVER.STEPS: [30000]
  SOLVER.IMS_PER_BATCH: 16
  SOLVER.BASE_LR: 0.005
  SOLVER.EPOCHS: 2
  SOLVER.CHECKPOINT_PERIOD: 1000
  TEST.EVAL_PERIOD: 0
rows:
  - name: hard
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard}
    paper: {bbox/AP50: 54.8}
  - name: alpha-0.25
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 0.25}
    x: 0.25
    versus: hard
  - name: alpha-0.5
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 0.5}
    x: 0.5
    versus: hard
  - name: alpha-1
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 1.0}
    x: 1.0
    versus: hard
    paper: {bbox/AP50: 58.2}
    paper_gain: {bbox/AP50: 3.4}
  - name: alpha-2
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 2.0}
    x: 2.0
    versus: hard
  - name: alpha-3
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 3.0}
    x: 3.0
    versus: hard
