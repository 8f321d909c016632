title: DiagNet Table 2 and Figure 8, COCO
note: >
  Our yolov3u row is our own model on classic Darknet-53 (40.6M) with a 256-channel FPN. The paper's
  has a 68M backbone and a wider neck; its DiagNet's count fits that backbone too. Detectron2's
  RetinaNet and FCOS compute P6 from res5, which takes 4M more than from P5.
metrics: [bbox/AP, bbox/AP50, bbox/AP75]
full_scale: true
train_images: 118287
figures: [losses, diagonal_maps]
side_by_side: [yolov3u, hard-comp, soft-comp]
rows:
  - name: faster-rcnn
    config: baselines/faster_rcnn_R_50_FPN_1x.yaml
    paper: {bbox/AP: 36.9, bbox/AP50: 58.8, bbox/AP75: 39.8, parameters: 41}
  - name: mask-rcnn
    config: baselines/mask_rcnn_R_50_FPN_1x.yaml
    paper: {bbox/AP: 37.9, bbox/AP50: 59.2, bbox/AP75: 41.1, parameters: 44}
  - name: retinanet
    config: baselines/retinanet_R_50_FPN_1x.yaml
    paper: {bbox/AP: 36.4, bbox/AP50: 55.7, bbox/AP75: 38.2, parameters: 34}
  - name: fcos
    config: baselines/fcos_R_50_FPN_1x.yaml
    paper: {bbox/AP: 39.1, bbox/AP50: 58.2, bbox/AP75: 42.0, parameters: 32}
  - name: cornernet
    paper: {bbox/AP: 42.2, bbox/AP50: 57.8, bbox/AP75: 45.2}
  - name: yolov3u
    config: baselines/yolov3u_D_53_FPN_coco.yaml
    paper: {bbox/AP: 48.0, bbox/AP50: 64.7, bbox/AP75: 51.9, parameters: 103}
  - name: yolov5u
    paper: {bbox/AP: 49.4, bbox/AP50: 66.3, bbox/AP75: 53.6, parameters: 97}
  - name: yolov8
    paper: {bbox/AP: 50.2, bbox/AP50: 67.5, bbox/AP75: 53.9, parameters: 68}
  - name: yolov9
    paper: {bbox/AP: 55.2, bbox/AP50: 72.2, bbox/AP75: 60.3, parameters: 58}
  - name: yolov10
    paper: {bbox/AP: 54.4, bbox/AP50: 71.3, bbox/AP75: 59.3, parameters: 31}
  - name: yolov11
    paper: {bbox/AP: 54.9, bbox/AP50: 71.3, bbox/AP75: 59.8, parameters: 56}
  - name: hard-min
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP: 48.9, bbox/AP50: 66.2, bbox/AP75: 53.6, parameters: 75}
  - name: hard-comp
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP: 51.5, bbox/AP50: 68.7, bbox/AP75: 56.1, parameters: 75}
  - name: soft-min
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP: 51.4, bbox/AP50: 68.6, bbox/AP75: 55.6, parameters: 75}
  - name: soft-comp
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP: 53.1, bbox/AP50: 71.9, bbox/AP75: 58.3, parameters: 75}
