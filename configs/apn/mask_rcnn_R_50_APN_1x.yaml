_BASE_: faster_rcnn_R_50_APN_1x.yaml
MODEL: {MASK_ON: true}
