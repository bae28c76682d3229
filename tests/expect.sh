# shellcheck shell=bash
# For the shell tests. They keep a failing command's messages in $work/errors.

# Failures go here, wherever a test has sent its output.
exec 3>&1

# What CTest takes as "skipped". Where CI is set, nothing may be skipped.
skip() {
  echo "skipped: $*"
  [[ -z ${CI:-} ]] || exit 1
  exit 77
}

expect() { # DESCRIPTION COMMAND...
  "${@:2}" && return
  echo "FAILED: $1" >&3
  cat "${work:?}/errors" >&3
  exit 1
}
