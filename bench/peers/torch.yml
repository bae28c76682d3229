channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu*
  - numpy
  - safetensors
