_BASE_: [../Base-DiagNet.yaml, ../recipes/yolo_coco.yaml]
