title: DiagNet Table 2 on a frozen ResNet-50, for a CPU
note: >
  Far below the paper's scale, whose figures are for Darknet-53 on COCO: VOC2007's train, one epoch
  of Muon, half the side, and narrow laterals under the graphs. Compare the order of the rows, not
  their size. The row no-loss is ours.
metrics: [bbox/AP, bbox/AP50, bbox/AP75]
seeds: 3
train_images: 2501
figures: [losses, diagonal_maps]
side_by_side: [fpn, hard-comp, soft-comp]
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.WEIGHTS: timm://resnet50.tv_in1k
  MODEL.TIMM.NAME: resnet50
  MODEL.TIMM.FROZEN: true
  MODEL.DIAGNET.OUT_CHANNELS: 128
  MODEL.DIAGNET.GRIDS: [28, 14, 7]
  MODEL.DIAGNET.HEAD.BOX_DIM: 32
  MODEL.DIAGNET.HEAD.CLS_DIM: 64
  MODEL.DIAGNET.HEAD.LOSS_WEIGHT: 1
  MODEL.DIAGNET.HEAD.CLS_WEIGHT: 1
  MODEL.DIAGNET.HEAD.GAIN: 10
  INPUT.LETTERBOX: 224
  INPUT.TEST_ZOOM: 1
  INPUT.MOSAIC: 0
  INPUT.SCALE: 0.2
  INPUT.HSV: [0, 0, 0]
  SOLVER.OPTIMIZER: Muon
  SOLVER.MOMENTUM: 0.9
  SOLVER.BASE_LR: 0.005
  SOLVER.WARMUP_ITERS: 30
  SOLVER.EMA_DECAY: 0
  SOLVER.IMS_PER_BATCH: 8
  SOLVER.EPOCHS: 1
  SOLVER.CHECKPOINT_PERIOD: 1000
  TEST.EVAL_PERIOD: 0
rows:
  - name: fpn
    config: baselines/yolov3u_D_53_FPN_coco.yaml
    paper: {bbox/AP: 48.0, bbox/AP50: 64.7, bbox/AP75: 51.9}
  - name: no-loss
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.WEIGHT: 0, MODEL.DIAGNET.DIAGONAL.ALTERNATE: false}
    versus: fpn
  - name: hard-min
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP: 48.9, bbox/AP50: 66.2, bbox/AP75: 53.6}
    versus: no-loss
  - name: hard-comp
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP: 51.5, bbox/AP50: 68.7, bbox/AP75: 56.1}
    versus: no-loss
  - name: soft-min
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP: 51.4, bbox/AP50: 68.6, bbox/AP75: 55.6}
    versus: no-loss
  - name: soft-comp
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP: 53.1, bbox/AP50: 71.9, bbox/AP75: 58.3}
    versus: no-loss
