title: APN Table 3, add against conv fusion
note: The paper puts this gain at 2.4 here, and at 0.7 in its Table 4.
metrics: [bbox/AP, bbox/AP50, bbox/AP75]
full_scale: true
rows:
  - name: add-1x
    config: apn/mask_rcnn_R_50_APN_1x.yaml
    opts: {MODEL.APN.FUSION: add}
  - name: conv-1x
    config: apn/mask_rcnn_R_50_APN_1x.yaml
    versus: add-1x
    paper_gain: {bbox/AP: 2.4}
  - name: add-paper
    config: apn/mask_rcnn_R_50_APN_paper.yaml
    opts: {MODEL.APN.FUSION: add}
  - name: conv-paper
    config: apn/mask_rcnn_R_50_APN_paper.yaml
    versus: add-paper
    paper_gain: {bbox/AP: 2.4}
