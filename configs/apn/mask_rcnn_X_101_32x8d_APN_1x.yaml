_BASE_: [mask_rcnn_R_50_APN_1x.yaml, ../recipes/X_101.yaml]
