# Clang and its sanitizers, for scripts/harden.sh. The libraries are those of environment.yml.
channels:
  - conda-forge
dependencies:
  - clangxx=22
  - compiler-rt=22
