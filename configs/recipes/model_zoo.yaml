# The pixel and stride settings of the ResNet models in Detectron2's model zoo.
MODEL:
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  PIXEL_STD: [1.0, 1.0, 1.0]
  RESNETS: {STRIDE_IN_1X1: true}
INPUT: {FORMAT: BGR}
