#!/usr/bin/env bash
# Runs one of this folder's tests with the packages of tests/readers.yml. Usage: run.sh WEFT MODULE
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tests/expect.sh
source ../expect.sh
python=$PWD/../../.cache/readers/bin/python
[[ -x $python ]] || skip "./dev test installs the readers"
export WEFT=$1 PYTHONDONTWRITEBYTECODE=1 PATH=$PWD/../../.env/bin:$PATH
[[ $2 == test_browser ]] || exec "$python" -m unittest "$2"

# A network of its own shows that the page needs none, and keeps the browser from calling home.
if ! { command -v chromium && command -v ip && unshare --net true; } >/dev/null 2>&1; then
  skip "the browser's test needs root, iproute2 and chromium"
fi
exec unshare --net bash -ec 'ip link set lo up && exec "$@"' - "$python" -m unittest "$2"
