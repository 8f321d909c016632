name: d2kit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  # For a GPU, tools/make_env.sh replaces these two with PyPI's builds of the same versions.
  - pytorch=2.10=cpu*
  - torchvision=0.25=cpu*
  - py-opencv
  - pip
