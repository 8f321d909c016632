title: Both ideas on VOC2007 with ResNet-18, small enough for a CPU (ours)
note: docs/results.md has these runs with `--data`, which scores by COCO's rules.
metrics: [bbox/AP, bbox/AP50, overlapping/AP]
seeds: 2
train_images: 2501
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  INPUT.LETTERBOX: 256
  INPUT.TEST_ZOOM: 1
  INPUT.MOSAIC: 0
  INPUT.SCALE: 0.3
  INPUT.SHIFT: 0.1
  INPUT.HSV: [0.015, 0.4, 0.3]
  SOLVER.IMS_PER_BATCH: 8
  SOLVER.EPOCHS: 3
  TEST.AMP: true
  TEST.EVAL_PERIOD: 0
rows:
  - name: rcnn-fpn
    config: quick/apn_R_18.yaml
    opts:
      <<: &rcnn
        MODEL.FPN.OUT_CHANNELS: 64
        MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG: false
        MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT: 1
        SOLVER.BASE_LR: 0.001
        SOLVER.BACKBONE_LR_FACTOR: 0.2
      MODEL.BACKBONE.NAME: build_resnet_fpn_backbone
  - {name: rcnn-apn, config: quick/apn_R_18.yaml, opts: *rcnn, versus: rcnn-fpn}
  - name: dense-fpn
    config: quick/diagnet_R_18.yaml
    opts:
      <<: &dense
        MODEL.FPN.NORM: BN
        MODEL.DIAGNET.HEAD.CLS_WEIGHT: 2
        SOLVER.BASE_LR: 0.0005
        SOLVER.BACKBONE_LR_FACTOR: 0.2
      MODEL.BACKBONE.NAME: build_plain_fpn_backbone
  - name: dense-diagnet
    config: quick/diagnet_R_18.yaml
    opts:
      <<: *dense
      MODEL.FPN.IN_FEATURES: [res3, res4, res5]
      MODEL.FPN.OUT_CHANNELS: 128
      MODEL.DIAGNET.BOTTOM_UP: build_resnet_apn_backbone
      MODEL.DIAGNET.IN_FEATURES: [p3, p4, p5]
      MODEL.DIAGNET.OUT_CHANNELS: 0
      MODEL.DIAGNET.FUSE: false
      MODEL.DIAGNET.GRIDS: [16, 16, 8]
    versus: dense-fpn
