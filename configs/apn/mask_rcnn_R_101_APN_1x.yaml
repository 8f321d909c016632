_BASE_: [mask_rcnn_R_50_APN_1x.yaml, ../recipes/R_101.yaml]
