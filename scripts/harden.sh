#!/usr/bin/env bash
# What `./dev sanitize` and `./dev fuzz` run, from the clone's root.
set -euo pipefail
# shellcheck source=scripts/fetch.sh
source scripts/fetch.sh
install_environment scripts/sanitizers.yml "$PWD/.cache/clang"

build_with() { # SANITIZERS FOLDER TARGET
  # Under a sanitizer Abseil's tables have another layout, unless told that the libraries were built without.
  local flags="-fsanitize=$1 -fno-sanitize=vptr,function -fno-sanitize-recover=all -DNDEBUG_SANITIZER -DWEFT_SANITIZED"
  # For ccache.
  flags+=" -Xclang -fno-pch-timestamp"
  cmake --preset release -B "$2" --log-level=WARNING -DCMAKE_CXX_COMPILER="$PWD/.cache/clang/bin/clang++" \
    -DCMAKE_CXX_FLAGS="$flags -O1 -gline-tables-only --gcc-toolchain=$PWD/.env" -DCMAKE_CXX_FLAGS_RELEASE=-DNDEBUG \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF -DOpenMP_CXX_FLAGS=-fopenmp-simd -DOpenMP_CXX_LIB_NAMES=gomp \
    -DOpenMP_gomp_LIBRARY="$PWD/.env/lib/libgomp.so" >/dev/null
  cmake --build "$2" --parallel "$(nproc)" --target "$3"
}

reports=$PWD/build/reports
rm -rf "$reports"
mkdir -p "$reports"
# Protobuf's library does not keep up the marks that its headers put on lists.
export ASAN_OPTIONS=detect_container_overflow=0 UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=suppressions=$PWD/tests/races.txt
with_address=("address,undefined,fuzzer-no-link" build/address)

if [[ $1 == sanitize ]]; then
  # In files, since the tests hide what their child processes print.
  for name in ASAN UBSAN TSAN; do
    options=${name}_OPTIONS
    export "$options=${!options}:log_path=$reports/$name"
  done
  build_with "${with_address[@]}" weft_test
  build_with thread build/thread weft_test
  status=0
  for folder in build/address build/thread; do
    # Without those that measure memory, which the sanitizers change, or that use the package.
    ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure \
      -R '^(Cluster|Failure|Faults|Resuming|Wire|Over|SameAnswer|Topologies|Planner)' -E 'Hundred|Gibibytes|FullDisk|ThirtyTwo' || status=1
  done
  find "$reports" -type f -exec head -n 60 {} + | grep . && status=1
  exit "$status"
fi

build_with "${with_address[@]}" weft_fuzz
seed() { # TARGET FILE...
  mkdir -p "build/corpus/$1" "$reports/$1"
  (($# == 1)) || cp --backup=numbered "${@:2}" "build/corpus/$1"
}
seed job examples/*.pbtxt tests/stored/run_1/job.pbtxt tests/stored/state_1/jobs/1/job.pb
seed data tests/reference/{f2,labels,version_2_i2,fortran_big_endian_f8}.npy tests/reference/tiny.{png,jpg} tests/stored/run_1/text.txt
seed checkpoint tests/stored/run_1/checkpoints/*
seed wire
printf '\0\0\10\2\0\0\0\2\0\0\0\1ab' | tee build/corpus/data/idx | gzip >build/corpus/data/idx.gz
printf 's,x,y\na,1.5,p\na,"2",q\na,3,p\nb,,q\n' >build/corpus/data/csv
export reports seconds=${2:-600}
# shellcheck disable=SC2016
echo "${3:-job data checkpoint wire}" | xargs -n 1 -P "$(nproc)" bash -c '
  TMPDIR=$reports/$0 WEFT_FUZZ_TARGET=$0 ASAN_OPTIONS+=:allocator_may_return_null=1 build/address/bin/weft_fuzz \
    "build/corpus/$0" -max_total_time="$seconds" -timeout=60 -malloc_limit_mb=100000 -rss_limit_mb=6000 \
    -artifact_prefix="$reports/$0-" 2>"$reports/$0.log" || { tail -n 40 "$reports/$0.log" && exit 1; }
  echo "$0: $(tail -n 1 "$reports/$0.log")"'
