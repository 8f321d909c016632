_BASE_: [mask_rcnn_R_50_FPN_1x.yaml, ../recipes/R_101.yaml]
