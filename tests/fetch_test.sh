#!/usr/bin/env bash
# Tests scripts/fetch.sh against a server on loopback, with no conda and no apt on the PATH.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/expect.sh
source "$root/tests/expect.sh"
work=$(mktemp -d)
mkdir "$work/served" "$work/bin" "$work/clone"
python3 -u -m http.server --bind 127.0.0.1 --directory "$work/served" 0 >"$work/server.log" 2>&1 &
server=$!
trap 'kill "$server"; rm -rf "$work"' EXIT
for _ in {1..200}; do
  grep -q ' port ' "$work/server.log" && break
  sleep 0.05
done
url=http://127.0.0.1:$(sed -n 's/.* port \([0-9]*\).*/\1/p' "$work/server.log")

for tool in bash cat chmod cmp cp curl cut grep gzip mkdir mv rm sha256sum uname wget; do
  if path=$(type -P "$tool"); then ln -s "$path" "$work/bin/"; fi
done
cat >"$work/served/micromamba" <<'END'
#!/bin/sh
# Stands in for micromamba: env create --yes --quiet --prefix PREFIX --file FILE
mkdir -p "$6/conda-meta" && echo "$0" >>"$6/../installers"
END
echo 'dependencies: []' >"$work/clone/environment.yml"
sum_of() { sha256sum | cut -d ' ' -f 1; }

# Runs a function of fetch.sh in the clone, with every address pointing at the test's server.
attempt() (
  cd "$work/clone"
  export PATH=$work/bin no_proxy=127.0.0.1
  # shellcheck source=scripts/fetch.sh
  source "$root/scripts/fetch.sh"
  micromamba_url=$url/${served_name:-micromamba} micromamba_sha256=$checksum fashion_url=$url
  fashion_sha256=(["images.gz"]=$checksum)
  "$@"
) 2>"$work/errors"

refused() { ! attempt "${@:2}" && grep -q "$1" "$work/errors"; }
install=(install_environment environment.yml "$work/clone/.env")

checksum=$(echo other | sum_of)
expect "a wrong checksum is refused" refused "should have $checksum" "${install[@]}"
expect "and the download never runs" test ! -e "$work/clone/installers" -a ! -e "$work/clone/.cache/micromamba"
served_name=absent expect "a failed download is reported" refused "cannot download" "${install[@]}"

checksum=$(sum_of <"$work/served/micromamba")
expect "micromamba is fetched" attempt "${install[@]}"
expect "an unchanged environment is kept" attempt "${install[@]}"
expect "so it has run once" test "$(cat "$work/clone/installers")" = "$work/clone/.cache/micromamba"

install -m 755 "$work/served/micromamba" "$work/bin/conda"
echo '# changed' >>"$work/clone/environment.yml"
expect "a changed environment is installed again" attempt "${install[@]}"
expect "by the conda on the PATH" test "$(tail -n 1 "$work/clone/installers")" = "$work/bin/conda"

echo pixels | gzip >"$work/served/images.gz"
expect "wrong data is refused" refused "images.gz has the checksum" fetch_fashion_mnist data
expect "and not kept" test ! -e "$work/clone/data"
checksum=$(echo pixels | sum_of)
expect "without apt, data comes from its makers" attempt fetch_fashion_mnist data
expect "whole" cmp "$work/served/images.gz" "$work/clone/data/images.gz"
