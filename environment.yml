name: d2kit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10
  - py-opencv
  - timm
  - pip
