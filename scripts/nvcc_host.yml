# The compiler that nvcc calls for the kernels' files: CUDA 13 refuses any GCC after 15.
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=15
