_BASE_: ../Base-RCNN.yaml
MODEL:
  BACKBONE: {NAME: build_resnet_apn_backbone}
