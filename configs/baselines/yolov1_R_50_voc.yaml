_BASE_: [../Base-DiagNet.yaml, ../recipes/yolov1_voc.yaml]
MODEL:
  BACKBONE: {NAME: build_conv_neck_backbone}
  DIAGNET:
    IN_FEATURES: [res5]
    OUT_CHANNELS: 1024
    HEAD: {IN_FEATURES: [p6]}
