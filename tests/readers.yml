# Other people's readers of what Weft writes, for the tests. `./dev test` installs it into .cache/readers/.
name: weft-readers
channels:
  - conda-forge
dependencies:
  - python
  - numpy
  - onnx=1.22
  - onnxruntime=1.26=*cpu
  - prometheus_client
  - tensorboard=2.20
