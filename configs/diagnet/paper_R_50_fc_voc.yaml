_BASE_: [../Base-DiagNet.yaml, ../recipes/yolov1_voc.yaml, ../recipes/diagnet_paper.yaml]
MODEL:
  DIAGNET:
    IN_FEATURES: [res4]
    GRIDS: [28]
    EMBED_DIM: 128
    HEAD: {IN_FEATURES: [p4]}
