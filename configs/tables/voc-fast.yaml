title: The fast path against Detectron2's own heads, small enough for a CPU (ours)
metrics: [bbox/AP, bbox/AP50]
seeds: 2
train_images: 2501
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE: 64
  MODEL.RPN.POST_NMS_TOPK_TEST: 100
  INPUT.LETTERBOX: 160
  INPUT.HSV: [0, 0, 0]
  SOLVER.IMS_PER_BATCH: 8
  SOLVER.EPOCHS: 2
  TEST.EVAL_PERIOD: 0
rows:
  - name: stock
    config: baselines/rcnn_R_18_FPN_small.yaml
    opts: {SPEED.FAST: false, SOLVER.AMP.ENABLED: false}
  - {name: fast, config: baselines/rcnn_R_18_FPN_small.yaml, versus: stock}
