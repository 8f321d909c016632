_BASE_: [mask_rcnn_R_101_FPN_1x.yaml, ../recipes/apn_paper_coco.yaml]
