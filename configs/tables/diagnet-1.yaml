title: DiagNet Table 1 and Figures 3-7 and 9, VOC
note: >
  DiagNet reads res4, so we do not build res5; the paper's count seems to include its 15M
  parameters. docs/diagnet.md lists our departures from the printed equations.
metrics: [bbox/AP50]
full_scale: true
train_images: 16551
figures: [losses, diagonal_maps]
side_by_side: [yolov1, hard-comp, soft-comp]
rows:
  - name: yolov1
    config: baselines/yolov1_R_50_voc.yaml
    paper: {bbox/AP50: 50.7, parameters: 281}
  - name: no-loss  # ours, to tell the graph's share from its loss's
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.WEIGHT: 0, MODEL.DIAGNET.DIAGONAL.ALTERNATE: false}
  - name: hard-min
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP50: 52.4, parameters: 237}
  - name: hard-comp
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP50: 54.8, parameters: 237}
  - name: soft-min
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: min}
    paper: {bbox/AP50: 54.3, parameters: 237}
  - name: soft-comp
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: soft, MODEL.DIAGNET.DIAGONAL.LOSS: comp}
    paper: {bbox/AP50: 58.2, parameters: 237}
