_BASE_: ../Base-RCNN.yaml
