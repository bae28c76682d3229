#!/usr/bin/env bash
# What `./dev lint` runs, from the clone's root. clang-tidy is slow, so it sees only recent changes unless given --all.
set -euo pipefail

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

# A source is checked as itself, and a header through one source that includes it, directly or not.
source_for() {
  local includer
  [[ $1 != *.cc && $1 != *.cu ]] || { echo "$1" && return; }
  includer=$(git grep --untracked -lF "#include \"$1\"" -- '*.cc' '*.h' '*.inc' '*.cu' | sed '/\.c[cu]$/!s/^/~/' | LC_ALL=C sort | sed -n '1s/^~*//p')
  [[ -z $includer ]] || source_for "$includer"
}

# Without CUDA's toolkit, its module is not.
only_built() { while read -r file; do ! grep -qF "/$file\"" build/compile_commands.json || echo "$file"; done; }

tracked '*.cc' '*.h' '*.inc' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
tracked '*.sh' dev .ci/run | xargs shellcheck
ruff check --quiet
ruff format --check --quiet
tracked '*.py' ':!tests' | xargs mypy --no-error-summary

if [[ ${1:-} == --all ]]; then files=$(tracked); else files=$(changed_files); fi
for file in $files; do
  case $file in *.cc | *.h | *.inc | *.cu | *.cuh) source_for "$file" ;; esac
done | sort -u | only_built | xargs -r -n 1 -P "$(nproc)" clang-tidy -p build --quiet 2> >(grep -v 'warnings\? generated' >&2)
echo "lint: clean"
