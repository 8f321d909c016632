# Starts as the model zoo's Mask R-CNN R50-FPN, with its detections, and fine-tunes from there.
_BASE_: [mask_rcnn_R_50_APN_1x.yaml, ../recipes/model_zoo.yaml]
MODEL:
  WEIGHTS: detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x/137260431/model_final_a54504.pkl
SOLVER: {BASE_LR: 0.002}
