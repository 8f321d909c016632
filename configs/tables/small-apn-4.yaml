title: APN Table 4 on frozen trunks, for a CPU
note: >
  Far below the paper's scale, whose gains are for a trained ResNet-50 on COCO: a narrow Faster R-CNN
  on a frozen ResNet-18 or DINOv2 ViT-S, for one epoch of Muon at 224 px. Our APN is a reconstruction.
metrics: [bbox/AP, bbox/AP50]
seeds: 3
train_images: 2501
opts:
  DATASETS.TRAIN: [voc_2007_train]
  DATASETS.TEST: [voc_2007_val]
  MODEL.TIMM.FROZEN: true
  MODEL.FPN.OUT_CHANNELS: 64
  MODEL.RPN.BATCH_SIZE_PER_IMAGE: 48
  MODEL.RPN.PRE_NMS_TOPK_TRAIN: 100
  MODEL.RPN.PRE_NMS_TOPK_TEST: 100
  MODEL.RPN.POST_NMS_TOPK_TRAIN: 100
  MODEL.RPN.POST_NMS_TOPK_TEST: 50
  MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE: 32
  MODEL.ROI_BOX_HEAD.FC_DIM: 256
  INPUT.LETTERBOX: 224
  INPUT.TEST_ZOOM: 1
  INPUT.MOSAIC: 0
  INPUT.SCALE: 0.2
  INPUT.HSV: [0, 0, 0]
  SOLVER.IMS_PER_BATCH: 8
  SOLVER.OPTIMIZER: Muon
  SOLVER.BASE_LR: 0.005
  SOLVER.WARMUP_ITERS: 30
  SOLVER.EMA_DECAY: 0
  SOLVER.EPOCHS: 1
  SOLVER.ITER_RANGE: [0, 0]
  TEST.AMP: true
  SOLVER.CHECKPOINT_PERIOD: 1000
  TEST.EVAL_PERIOD: 0
rows:
  - name: resnet-fpn
    config: quick/apn_R_18.yaml
    opts:
      <<: &resnet
        MODEL.TIMM.NAME: resnet18
        MODEL.BACKBONE.NAME: build_timm_apn_backbone
      MODEL.BACKBONE.NAME: build_timm_fpn_backbone
  - name: resnet-transformation
    config: quick/apn_R_18.yaml
    opts: {<<: *resnet, MODEL.APN.FUSION: add, MODEL.APN.ATTENTION: false}
    versus: resnet-fpn
    paper_gain: {bbox/AP: 0.1}
  - name: resnet-attention
    config: quick/apn_R_18.yaml
    opts: {<<: *resnet, MODEL.APN.FUSION: add}
    versus: resnet-transformation
    paper_gain: {bbox/AP: 2.3}
  - name: resnet-conv
    config: quick/apn_R_18.yaml
    opts: *resnet
    versus: resnet-attention
    paper_gain: {bbox/AP: 0.7}
  - name: vit-fpn
    config: quick/apn_R_18.yaml
    opts:
      <<: &vit
        MODEL.TIMM.NAME: vit_small_patch14_dinov2
        MODEL.WEIGHTS: timm://vit_small_patch14_dinov2.lvd142m
        MODEL.BACKBONE.NAME: build_timm_apn_backbone
      MODEL.BACKBONE.NAME: build_timm_fpn_backbone
  - name: vit-transformation
    config: quick/apn_R_18.yaml
    opts: {<<: *vit, MODEL.APN.FUSION: add, MODEL.APN.ATTENTION: false}
    versus: vit-fpn
    paper_gain: {bbox/AP: 0.1}
  - name: vit-attention
    config: quick/apn_R_18.yaml
    opts: {<<: *vit, MODEL.APN.FUSION: add}
    versus: vit-transformation
    paper_gain: {bbox/AP: 2.3}
  - name: vit-conv
    config: quick/apn_R_18.yaml
    opts: *vit
    versus: vit-attention
    paper_gain: {bbox/AP: 0.7}
