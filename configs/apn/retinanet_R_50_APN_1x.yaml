_BASE_: ../Base-RetinaNet.yaml
MODEL:
  BACKBONE: {NAME: build_retinanet_resnet_apn_backbone}
