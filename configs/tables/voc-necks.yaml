title: Both ideas on VOC2007 with ResNet-50 (ours)
note: docs/results.md has these runs with `--data`, which scores by COCO's rules.
metrics: [bbox/AP, bbox/AP50, overlapping/AP]
seeds: 2
train_images: 2501
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  INPUT.TEST_ZOOM: 1
rows:
  - name: rcnn-fpn
    config: apn/recommended_R_50.yaml
    opts: {MODEL.BACKBONE.NAME: build_resnet_fpn_backbone}
  - {name: rcnn-apn, config: apn/recommended_R_50.yaml, versus: rcnn-fpn}
  - name: dense-fpn
    config: diagnet/recommended_R_50.yaml
    opts:
      INPUT.LETTERBOX: 320
      SOLVER.EPOCHS: 10
      MODEL.BACKBONE.NAME: build_plain_fpn_backbone
      MODEL.DIAGNET.BOTTOM_UP: build_resnet_backbone
      MODEL.DIAGNET.IN_FEATURES: [res3, res4, res5]
      MODEL.DIAGNET.OUT_CHANNELS: 256
  - name: dense-apn
    config: diagnet/recommended_R_50.yaml
    opts: {INPUT.LETTERBOX: 320, SOLVER.EPOCHS: 10, MODEL.BACKBONE.NAME: build_resnet_apn_backbone}
    versus: dense-fpn
  - name: dense-diagnet
    config: diagnet/recommended_R_50.yaml
    opts: {INPUT.LETTERBOX: 320, SOLVER.EPOCHS: 10, MODEL.DIAGNET.GRIDS: [20, 20, 10]}
    versus: dense-fpn
  - name: dense-diagnet-comp
    config: diagnet/recommended_R_50.yaml
    opts:
      INPUT.LETTERBOX: 320
      SOLVER.EPOCHS: 10
      MODEL.DIAGNET.GRIDS: [20, 20, 10]
      MODEL.DIAGNET.DIAGONAL.WEIGHT: 0.5
    versus: dense-diagnet
  - {name: recommended, config: diagnet/recommended_R_50.yaml}
  - name: recommended-gain
    config: diagnet/recommended_R_50.yaml
    opts: {MODEL.DIAGNET.HEAD.GAIN: 10, MODEL.DIAGNET.HEAD.CLS_WEIGHT: 2}
    versus: recommended
