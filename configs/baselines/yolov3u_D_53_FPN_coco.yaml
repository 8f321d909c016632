# Our own YOLOv3u-style model: Darknet-53, FPN and the anchor-free head.
_BASE_: [../Base-DiagNet.yaml, ../recipes/yolo_coco.yaml]
MODEL:
  BACKBONE: {NAME: build_plain_fpn_backbone}
  FPN: {NORM: BN}
