# For convert.py and check.py.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu
  - timm
  - transformers
