# Everything that builds, tests and lints Weft. `./dev` installs it into .env/.
name: weft
channels:
  - conda-forge
dependencies:
  # Build
  - gxx_linux-64=16
  - cmake=4.4
  - ninja
  - ccache
  - lld=22
  # Lint
  - clang=22
  - clang-tools=22
  - python
  - ruff=0.16
  - mypy=2.3
  - shellcheck=0.11
  # Messages and event loop
  - zeromq=4.3.5
  - cppzmq=4.11
  - libsodium=1.0
  - libprotobuf=7.35
  - libboost-headers=1.91
  # CPU maths
  - onednn=3.13=omp*
  - libhwy=1.4
  # Users' data
  - fast_float=8
  - libexif=0.6
  - libiconv=1
  - libjpeg-turbo=3
  - libpng=1.6
  - libutf8proc=2
  # The rest
  - cli11=2
  - fmt=12
  - libcrc32c=1.1
  - libonnx=1.22
  - nlohmann_json=3
  - xxhash=0.8
  - zlib=1
  - gtest=1.18
