# Other people's readers of what Weft writes, for the tests. `./dev test` installs it into .cache/readers/.
name: weft-readers
channels:
  - conda-forge
dependencies:
  - python=3.13
  - numpy
  - onnx=1.20
  - onnxruntime=1.24=*cpu
  - prometheus_client
  - tensorboard=2.20
