title: APN Table 1 and Figure 4, COCO boxes
note: >
  Only the paper's differences are known to us, and our APN is a reconstruction. Rows marked 1x use
  Detectron2's recipe; rows marked paper use the paper's. Scores are on val2017, where the paper's
  are on test-dev.
metrics: [bbox/AP, bbox/AP50, bbox/AP75, bbox/APs, bbox/APm, bbox/APl]
full_scale: true
submission: coco_2017_test-dev
figures: [ap_by_iou]
side_by_side: [fpn-r50-1x, apn-r50-1x]
rows:
  - {name: fpn-r50-1x, config: baselines/mask_rcnn_R_50_FPN_1x.yaml}
  - {name: fpn-r101-1x, config: baselines/mask_rcnn_R_101_FPN_1x.yaml}
  - name: apn-r50-1x
    config: apn/mask_rcnn_R_50_APN_1x.yaml
    versus: fpn-r50-1x
    paper_gain: &gain {bbox/AP: 1.8, segm/AP: 2.0}
  - {name: fpn-r50-paper, config: baselines/mask_rcnn_R_50_FPN_paper.yaml}
  - {name: fpn-r101-paper, config: baselines/mask_rcnn_R_101_FPN_paper.yaml}
  - name: apn-r50-paper
    config: apn/mask_rcnn_R_50_APN_paper.yaml
    versus: fpn-r50-paper
    paper_gain: *gain
