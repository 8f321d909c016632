title: DiagNet Figure 10, the sweep of alpha
note: >
  The paper's text gives only the hard constraint and alpha 1. It says that alpha from 1 to 2 beats
  the hard constraint by at least 1.1, and that alpha below 0.5 or above 2 falls behind it.
metrics: [bbox/AP50]
full_scale: true
train_images: 16551
sweep: alpha
rows:
  - name: hard
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.TARGET: hard}
    paper: {bbox/AP50: 54.8}
  - name: alpha-0.25
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 0.25}
    x: 0.25
    versus: hard
  - name: alpha-0.5
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 0.5}
    x: 0.5
    versus: hard
  - name: alpha-1
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 1.0}
    x: 1.0
    versus: hard
    paper: {bbox/AP50: 58.2}
    paper_gain: {bbox/AP50: 3.4}
  - name: alpha-1.5
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 1.5}
    x: 1.5
    versus: hard
  - name: alpha-2
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 2.0}
    x: 2.0
    versus: hard
  - name: alpha-3
    config: diagnet/paper_R_50_fc_voc.yaml
    opts: {MODEL.DIAGNET.DIAGONAL.ALPHA: 3.0}
    x: 3.0
    versus: hard
