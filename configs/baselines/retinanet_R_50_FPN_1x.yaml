_BASE_: ../Base-RetinaNet.yaml
