# The model zoo's Keypoint R-CNN under APN, from timm's ImageNet weights.
_BASE_: faster_rcnn_R_50_APN_1x.yaml
MODEL:
  KEYPOINT_ON: true
  RPN: {POST_NMS_TOPK_TRAIN: 1500}
  ROI_BOX_HEAD: {SMOOTH_L1_BETA: 0.5}
DATASETS:
  TRAIN: [keypoints_coco_2017_train]
  TEST: [keypoints_coco_2017_val]
