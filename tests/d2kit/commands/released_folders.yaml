# The folders in which released versions stored each row. Change one only with its recipe.
apn-1:
  fpn-r50-1x: c630927112-seed0
  fpn-r101-1x: 551a7f68f4-seed0
  apn-r50-1x: 3ee68cf5d0-seed0
  fpn-r50-paper: b059a8dad1-seed0
  fpn-r101-paper: 88bb37ec84-seed0
  apn-r50-paper: 7e4a887926-seed0
apn-2:
  fpn-r50-1x: c630927112-seed0
  fpn-r101-1x: 551a7f68f4-seed0
  apn-r50-1x: 3ee68cf5d0-seed0
  fpn-r50-paper: b059a8dad1-seed0
  fpn-r101-paper: 88bb37ec84-seed0
  apn-r50-paper: 7e4a887926-seed0
apn-3:
  add-1x: f5de789174-seed0
  conv-1x: 3ee68cf5d0-seed0
  add-paper: 2f053ffe82-seed0
  conv-paper: 7e4a887926-seed0
apn-4:
  fpn-r50-1x: c630927112-seed0
  fpn-r101-1x: 551a7f68f4-seed0
  transformation-1x: 7b026bfa1d-seed0
  attention-1x: f5de789174-seed0
  conv-1x: 3ee68cf5d0-seed0
  fpn-r50-paper: b059a8dad1-seed0
  fpn-r101-paper: 88bb37ec84-seed0
  transformation-paper: d633de1bc5-seed0
  attention-paper: 2f053ffe82-seed0
  conv-paper: 7e4a887926-seed0
apn-5:
  fpn-r50: b65b8a2b91-seed0
  apn-r50: 5cc72b2be3-seed0
apn-6:
  fpn-r50: b65b8a2b91-seed0
  apn-r50: 5cc72b2be3-seed0
diagnet-1:
  yolov1: 656af9e927-seed0
  hard-min: 4ca838d9e0-seed0
  hard-comp: 03d37bb2d4-seed0
  soft-min: dddf953dae-seed0
  soft-comp: a739f5c2f6-seed0
diagnet-2:
  faster-rcnn: df7e25e191-seed0
  mask-rcnn: c630927112-seed0
  retinanet: 0f61ec1509-seed0
  fcos: 581f6d01ca-seed0
  yolov3u: 69b1bbcc68-seed0
  hard-min: c78abc116d-seed0
  hard-comp: d0054551ba-seed0
  soft-min: 957f9c2133-seed0
  soft-comp: 5324d69072-seed0
diagnet-alpha:
  hard: 03d37bb2d4-seed0
  alpha-0.25: f9ce873604-seed0
  alpha-0.5: 140ea58f51-seed0
  alpha-1: a739f5c2f6-seed0
  alpha-1.5: a6bf7e9432-seed0
  alpha-2: 072934e710-seed0
  alpha-3: 690bc2dead-seed0
voc-cpu:
  rcnn-fpn: 58619eb77e-seed0
  rcnn-apn: b108b2632f-seed0
  dense-fpn: 310cf61b84-seed0
  dense-diagnet: fa0e7ba9db-seed0
voc-fast:
  stock: 856b3f54df-seed0
  fast: caa2498ddc-seed0
voc-fc:
  none: c3576b6582-seed0
  joint: 38e72e6790-seed0
  alternating: 8e20be102b-seed0
voc-necks:
  rcnn-fpn: cc8c01f4f7-seed0
  rcnn-apn: 1e482dbd12-seed0
  dense-fpn: bdc8c33a88-seed0
  dense-apn: 834a0d07a1-seed0
  dense-diagnet: c0be792c00-seed0
  dense-diagnet-comp: 9eca0900ef-seed0
  recommended: b1242aa3a5-seed0
  recommended-gain: a52c772f65-seed0
