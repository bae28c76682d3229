channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13=cpu*
  - torchvision=0.28
  - pandas=3.0
  - scikit-learn=1.9
  - safetensors
  - transformers
