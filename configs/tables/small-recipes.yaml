title: Each full-scale recipe learns from real images, on a CPU (ours)
note: >
  For small data with masks, such as balloon; retinanet and fcos need more objects, as in BCCD. Each
  recipe keeps its optimiser, loss weights, clipping and augmentation, and trains its backbone on small
  images. ResNet-50's ImageNet weights stand in for Darknet-53's and the model zoo's. A row that gives
  a rate lowers the recipe's for the smaller batch.
metrics: [bbox/AP50]
train_images: 61
figures: [losses]
opts:
  DATASETS.TRAIN: []
  DATASETS.TEST: []
  MODEL.WEIGHTS: timm://resnet50.tv_in1k
  MODEL.TIMM.NAME: resnet50
  MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE: 16
  MODEL.RPN.PRE_NMS_TOPK_TRAIN: 200
  MODEL.RPN.POST_NMS_TOPK_TRAIN: 200
  MODEL.RPN.POST_NMS_TOPK_TEST: 100
  INPUT.LETTERBOX: 128
  INPUT.TEST_ZOOM: 1
  SOLVER.IMS_PER_BATCH: 2
  SOLVER.EPOCHS: 1
  SOLVER.ITER_RANGE: [200, 200]
  SOLVER.CHECKPOINT_PERIOD: 1000
  TEST.EVAL_PERIOD: 0
rows:
  - {name: mask-rcnn-1x, config: apn/mask_rcnn_R_50_APN_1x.yaml, opts: {SOLVER.BASE_LR: 0.0025}}
  - {name: mask-rcnn-paper, config: apn/mask_rcnn_R_50_APN_paper.yaml}
  - {name: mask-rcnn-wad, config: apn/mask_rcnn_R_50_APN_wad.yaml}
  - name: retinanet
    config: baselines/retinanet_R_50_FPN_1x.yaml
    # Its head has no norms: at this batch the whole rate diverges, and it is slow to start.
    opts: {SOLVER.BASE_LR: 0.003, SOLVER.ITER_RANGE: [500, 500]}
  - {name: fcos, config: baselines/fcos_R_50_FPN_1x.yaml}
  - name: yolov1
    config: baselines/yolov1_R_50_voc.yaml
    opts:
      <<: &fc {MODEL.DIAGNET.HEAD.FC_DIM: 256, SOLVER.IMS_PER_BATCH: 4, SOLVER.BASE_LR: 0.000625}
      MODEL.DIAGNET.OUT_CHANNELS: 256
  - name: diagnet-voc
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {<<: *fc, MODEL.DIAGNET.GRIDS: [8]}
  - {name: yolov3u, config: baselines/yolov3u_D_53_FPN_coco.yaml}
  - {name: diagnet-coco, config: diagnet/paper_D_53_coco.yaml, opts: {MODEL.DIAGNET.GRIDS: [16, 8, 4]}}
