#!/usr/bin/env bash
# What `./dev gpu-bundle` runs, from the clone's root, after the build. Prints the archive's path.
set -euo pipefail

if [[ ! -e build/lib/weft/libweft_cuda.so ]]; then
  echo "dev: the CUDA module was not built; it needs nvcc 13, cuDNN 9 and NCCL 2" >&2
  exit 1
fi
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
bundle=$staging/weft-gpu

# Laid out like a clone, which is what the scripts expect.
cmake --install build --prefix "$bundle/build" --strip >/dev/null
cmake --install build --prefix "$bundle/build" --strip --component gpu-tests >/dev/null
rm -r "$bundle/build/share"
git ls-files -z --cached --others --exclude-standard bench tests/reference tests/card_suites.txt |
  xargs -0 cp --parents --target-directory "$bundle"
tar --create --gzip --file build/weft-gpu.tar.gz --directory "$staging" weft-gpu
echo build/weft-gpu.tar.gz
