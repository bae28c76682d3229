#!/usr/bin/env bash
# What `./dev lint` runs, from the clone's root. clang-tidy is slow, so it sees only recent changes unless given --all.
set -Eeuo pipefail
trap 'echo "lint: failed at line $LINENO: $BASH_COMMAND" >&2' ERR

tracked() { git ls-files --cached --others --exclude-standard "$@"; }

# Changes since the upstream branch; or, with none, the last six hours of commits, which is what CI has just been sent.
changed_files() {
  local base
  base=$(git merge-base HEAD '@{upstream}' 2>/dev/null || git rev-parse HEAD)
  if [[ $base == "$(git rev-parse HEAD)" ]]; then
    base=$(git rev-list -1 --before="$(($(git log -1 --format=%ct) - 6 * 3600))" HEAD)
  fi
  git diff --name-only --diff-filter=d "${base:-$(git hash-object -t tree /dev/null)}"
  git ls-files --others --exclude-standard
}

tracked '*.cc' '*.h' '*.inc' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
tracked '*.sh' dev .ci/run | xargs shellcheck
ruff check
ruff format --check
tracked '*.py' ':!tests' | xargs mypy

# Clang cannot read GCC's precompiled headers, and without them it finds any #include that they hide the lack of.
mkdir -p build/lint
sed -E 's/-Winvalid-pch -include [^ ]+//' build/compile_commands.json >build/lint/compile_commands.json
if [[ ${1:-} == --all ]]; then tracked; else changed_files; fi | scripts/sources_for.py build |
  xargs -r -n 1 -P "$(nproc)" clang-tidy -p build/lint --quiet 2> >(grep -v 'warnings\? generated' >&2)
echo "lint: clean"
