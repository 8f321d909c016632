# The R-CNN of the voc-cpu and voc-fast tables: a narrow one, for small images in batches of 8.
_BASE_: ../quick/apn_R_18.yaml
MODEL:
  MASK_ON: false
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  FPN: {OUT_CHANNELS: 64}
  RPN: {BATCH_SIZE_PER_IMAGE: 256}
  ROI_BOX_HEAD: {CLS_AGNOSTIC_BBOX_REG: false, BBOX_REG_LOSS_WEIGHT: 1.0}
INPUT: {LETTERBOX: 256, TEST_ZOOM: 1, MOSAIC: 0, SCALE: 0, SHIFT: 0}
SOLVER: {IMS_PER_BATCH: 8, BASE_LR: 0.001, BACKBONE_LR_FACTOR: 0.2}
