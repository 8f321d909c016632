title: APN Table 4, the ablation
note: >
  Neck times are for one 512 x 512 image on this machine, in eager mode; the paper's is for a P40.
  The paper gives only that APN-R50 has nearly 20M parameters fewer than FPN-R101, and scores 2.8
  above it.
metrics: [bbox/AP, bbox/AP50, bbox/AP75]
full_scale: true
neck_latency: true
rows:
  - {name: fpn-r50-1x, config: baselines/mask_rcnn_R_50_FPN_1x.yaml}
  - {name: fpn-r101-1x, config: baselines/mask_rcnn_R_101_FPN_1x.yaml}
  - name: transformation-1x
    config: apn/mask_rcnn_R_50_APN_1x.yaml
    opts: {MODEL.APN.FUSION: add, MODEL.APN.ATTENTION: false}
    versus: fpn-r50-1x
    paper_gain: {bbox/AP: 0.1}
  - name: attention-1x
    config: apn/mask_rcnn_R_50_APN_1x.yaml
    opts: {MODEL.APN.FUSION: add}
    versus: transformation-1x
    paper_gain: {bbox/AP: 2.3}
  - name: conv-1x
    config: apn/mask_rcnn_R_50_APN_1x.yaml
    versus: attention-1x
    paper_gain: {bbox/AP: 0.7}
    paper: {neck ms: 4.0}
  - {name: fpn-r50-paper, config: baselines/mask_rcnn_R_50_FPN_paper.yaml}
  - {name: fpn-r101-paper, config: baselines/mask_rcnn_R_101_FPN_paper.yaml}
  - name: transformation-paper
    config: apn/mask_rcnn_R_50_APN_paper.yaml
    opts: {MODEL.APN.FUSION: add, MODEL.APN.ATTENTION: false}
    versus: fpn-r50-paper
    paper_gain: {bbox/AP: 0.1}
  - name: attention-paper
    config: apn/mask_rcnn_R_50_APN_paper.yaml
    opts: {MODEL.APN.FUSION: add}
    versus: transformation-paper
    paper_gain: {bbox/AP: 2.3}
  - name: conv-paper
    config: apn/mask_rcnn_R_50_APN_paper.yaml
    versus: attention-paper
    paper_gain: {bbox/AP: 0.7}
    paper: {neck ms: 4.0}
