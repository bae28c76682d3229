channels:
  - conda-forge
dependencies:
  - docker-cli=29
  - docker-compose=5
