_BASE_: ../Base-RCNN.yaml
MODEL: {MASK_ON: true}
