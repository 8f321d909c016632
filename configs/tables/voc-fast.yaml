title: The fast path against Detectron2's own heads, small enough for a CPU (ours)
metrics: [bbox/AP, bbox/AP50]
seeds: 2
train_images: 2501
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.BACKBONE.NAME: build_resnet_fpn_backbone
  MODEL.FPN.OUT_CHANNELS: 64
  MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG: false
  MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT: 1
  MODEL.RPN.BATCH_SIZE_PER_IMAGE: 256
  MODEL.RPN.POST_NMS_TOPK_TEST: 100
  INPUT.LETTERBOX: 160
  INPUT.TEST_ZOOM: 1
  INPUT.MOSAIC: 0
  INPUT.SCALE: 0
  INPUT.SHIFT: 0
  INPUT.HSV: [0, 0, 0]
  SOLVER.IMS_PER_BATCH: 8
  SOLVER.BASE_LR: 0.001
  SOLVER.BACKBONE_LR_FACTOR: 0.2
  SOLVER.EPOCHS: 2
  TEST.EVAL_PERIOD: 0
rows:
  - name: stock
    config: quick/apn_R_18.yaml
    opts: {SPEED.FAST: false, SOLVER.AMP.ENABLED: false}
  - {name: fast, config: quick/apn_R_18.yaml, versus: stock}
