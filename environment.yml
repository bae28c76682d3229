# Everything that builds, tests and lints Weft. `./dev` installs it into .env/.
name: weft
channels:
  - conda-forge
dependencies:
  # Build
  - gxx_linux-64=14
  - cmake=4.4
  - ninja
  - ccache
  - mold
  - pkg-config
  # Lint
  - clang=22
  - clang-tools=22
  - ruff
  - mypy
  - shellcheck
  # Messages and event loop
  - zeromq=4.3.5
  - cppzmq=4.11
  - libprotobuf=7.35
  - libboost-headers=1.91
  # CPU maths
  - onednn=3.13=omp*
  - libhwy=1.4
  # The rest
  - cli11
  - spdlog
  - nlohmann_json
  - xxhash
  - zlib
  - gtest
