_BASE_: [../Base-DiagNet.yaml, ../recipes/yolo_coco.yaml, ../recipes/diagnet_paper.yaml]
MODEL:
  DIAGNET: {GRIDS: [56, 28, 14]}
