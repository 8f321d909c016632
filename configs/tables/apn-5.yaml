title: APN Table 5, WAD boxes
note: >
  Scores are on our validation split by video, where the paper's are on the test server. Both rows
  start from the model zoo's Mask R-CNN R50-FPN, which APN starts out equal to.
metrics: [bbox/AP, bbox/AP50, bbox/AP75, bbox/APs, bbox/APm, bbox/APl]
full_scale: true
per_class: bbox
submission: wad_2018_test
side_by_side: [fpn-r50, apn-r50]
rows:
  - {name: fpn-r50, config: baselines/mask_rcnn_R_50_FPN_wad.yaml}
  - name: apn-r50
    config: apn/mask_rcnn_R_50_APN_wad.yaml
    versus: fpn-r50
    paper_gain: {bbox/AP: 1.7, segm/AP: 1.3}
