extends: small-diagnet-2
title: DiagNet Figure 10 on a frozen ResNet-50, for a CPU
note: >
  With the model and at the scale of small-diagnet-2, with which it shares two rows. The paper sweeps
  under the fully connected head, which learns too little in so short a run.
metrics: [bbox/AP50]
sweep: alpha
figures: []
side_by_side: []
rows:
  - name: hard
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard}
    paper: {bbox/AP50: 54.8}
  - name: alpha-0.25
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 0.25}
    x: 0.25
    versus: hard
  - name: alpha-0.5
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 0.5}
    x: 0.5
    versus: hard
  - name: alpha-1
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 1.0}
    x: 1.0
    versus: hard
    paper: {bbox/AP50: 58.2}
    paper_gain: {bbox/AP50: 3.4}
  - name: alpha-2
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 2.0}
    x: 2.0
    versus: hard
  - name: alpha-3
    config: diagnet/paper_D_53_coco.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 3.0}
    x: 3.0
    versus: hard
