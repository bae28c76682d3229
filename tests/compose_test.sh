#!/usr/bin/env bash
# Starts docker-compose.yml on a Docker engine of its own, in a network namespace of its own, and uses the cluster as
# the README does. Usage: compose_test.sh BUILD_FOLDER
set -euo pipefail
build=$1
root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.cache/docker
# shellcheck source=tests/expect.sh
source "$root/tests/expect.sh"

if [[ ${2:-} != --inside ]]; then
  if ! { test -e "$tools/compose/installed.yml" && command -v ip && command -v iptables && unshare --net true; } >/dev/null 2>&1; then
    skip "a private Docker engine needs root, Debian's packages, iproute2 and iptables"
  fi
  exec unshare --net --mount "$0" "$build" --inside
fi

work=$(mktemp -d)
cd "$root"
ip link set lo up
# The engine keeps some files under /run whatever it is told.
mount -t tmpfs tmpfs /run
export PATH=$tools/compose/bin:$tools/engine/usr/sbin:$tools/engine/usr/bin:$PATH
export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=$work/client WEFT_DATA=$work/data
mkdir -p "$DOCKER_CONFIG/cli-plugins"
ln -s "$tools/compose/bin/docker-compose" "$DOCKER_CONFIG/cli-plugins/"
echo "{\"deprecated-key-path\": \"$work/key.json\"}" >"$work/daemon.json"
dockerd --config-file "$work/daemon.json" --data-root "$work/engine" >"$work/engine.log" 2>&1 &
engine=$!
finish() {
  [[ $? == 0 ]] || { tail -n 20 "$work/engine.log" && docker compose logs --tail 20; } || true
  docker compose down --volumes --timeout 2 >/dev/null 2>&1 || true
  kill "$engine" && wait "$engine" || true
  umount --recursive --quiet "$work/engine" || true
  rm -rf "$work"
}
trap finish EXIT
for _ in {1..150}; do
  docker info >/dev/null 2>&1 && break
  kill -0 "$engine" 2>/dev/null || skip "the Docker engine does not start here"
  sleep 0.2
done

# No image can be pulled here. This stands in for Debian's, and has nothing but a few tools and the C library, which
# also shows that the package needs nothing else.
mkdir -p "$work/base/bin"
mkdir -m 1777 "$work/base/tmp"
for tool in sh cat find gzip head id ls mkdir tar; do cp "$(PATH=/usr/bin:/bin type -P "$tool")" "$work/base/bin/"; done
libc=$(dirname "$(ldd "$work/base/bin/sh" | grep -o '/[^ ]*libc\.so\.6')")
{
  ldd "$work"/base/bin/* | grep -o '\s/[^ ]*' | tr -d ' \t'
  ls "$libc"/lib{m.so.6,dl.so.2,pthread.so.0,resolv.so.2,rt.so.1}
} | sort -u | xargs cp --parents --dereference --target-directory "$work/base"
tar -C "$work/base" -c . | docker import - debian:bookworm-slim >/dev/null

(cd "$build" && cpack >/dev/null)
mkdir "$work/unpacked"
tar -xf "$build"/weft-*-linux-x86_64.tar.gz -C "$work/unpacked" --strip-components 1
weft=$work/unpacked/bin/weft
# The manual promises glibc 2.34. A name that is no number sorts after every version.
newest=$(readelf --version-info "$weft" "$work"/unpacked/lib/weft/* | grep -o 'Name: GLIBC_[^ ]*' | sort -V | tail -n 1)
if [[ $(printf '%s\n' "$newest" 'Name: GLIBC_2.34' | sort -V | tail -n 1) != 'Name: GLIBC_2.34' ]]; then
  echo "the package needs ${newest#Name: }" >&2
  exit 1
fi
cp -r tests/reference "$WEFT_DATA"
chmod -R a+rX "$WEFT_DATA"
exec 2>"$work/errors"

# Runs the job on this host alone, with that many workers, and compares the fetched model with its own.
matches_single_node() { # FOLDER WORKERS
  "$weft" train "$WEFT_DATA/net.pbtxt" --workers "$2" --servers 1 --threads 1 --out "$1-alone" >/dev/null
  cmp "$1/model.safetensors" "$1-alone/model.safetensors"
}

expect "the cluster starts healthy" docker compose up --detach --wait
expect "no container runs as root" test "$(docker compose exec -T worker id -u)" = 10001
expect "the port is published on loopback only" test "$(docker compose port coordinator 7070)" = 127.0.0.1:7070
page=$(docker compose port coordinator 8070)
expect "and so is the page" test "${page%:*}" = 127.0.0.1
metrics() { python3 -c 'import http.client, sys; page = http.client.HTTPConnection(sys.argv[1]); page.request("GET", "/metrics"); print(page.getresponse().read().decode())' "$page"; }
expect "which counts the workers" grep -qx 'weft_nodes{role="worker"} 2' <(metrics)
expect "the three nodes share memory" test "$(docker compose exec -T worker ls /run/weft | wc -l)" = 3

id=$(docker compose exec -T coordinator weft submit net.pbtxt --wait) || expect "a job from inside trains" false
expect "and can be fetched there" docker compose exec -T coordinator weft fetch "$id" --out /tmp/run
expect "and copied out" docker compose cp coordinator:/tmp/run "$work/inside"
expect "and matches single-node mode" matches_single_node "$work/inside" 2

expect "workers scale" docker compose up --detach --wait --scale worker=3
export WEFT_COORDINATOR=127.0.0.1:7070 WEFT_SECRET_FILE=$work/cluster.secret
expect "the secret can be copied out" docker compose cp coordinator:/var/lib/weft/secret/cluster.secret "$WEFT_SECRET_FILE"
id=$("$weft" submit "$WEFT_DATA/net.pbtxt" --wait) || expect "a job from outside trains" false

expect "the coordinator restarts" docker compose restart coordinator
expect "and still has the job" "$weft" fetch "$id" --out "$work/outside"
expect "which matches single-node mode" matches_single_node "$work/outside" 3
expect "the nodes come back to it" "$weft" submit "$WEFT_DATA/net.pbtxt" --workers 3 --servers 1 --wait

# Each kill waits for the job to have moved on from the last, and so to have taken a checkpoint.
long=("$WEFT_DATA/net.pbtxt" --set 'steps: 12000 updater { learning_rate: 0.001 } checkpoint { every_steps: 100 }')
id=$("$weft" submit "${long[@]}")
step_now() { "$weft" status "$id" --json | grep -o '"state":"running","step":[0-9]*' | grep -o '[0-9]*$'; }
moves_on() {
  local mark=$((${step:-0} + 400))
  for _ in {1..600}; do
    step=$(step_now) && ((step > mark)) && return
    sleep 0.05
  done
  return 1
}
for victim in worker server coordinator; do
  expect "the job runs before the $victim is killed" moves_on
  docker kill "$(docker compose ps --quiet "$victim" | head -n 1)" >/dev/null
done
expect "the coordinator comes back" docker compose start coordinator
expect "and the job ends" "$weft" logs "$id" --follow >"$work/log"
expect "on the two workers that are left" grep -q 'from step .* on worker 0 ([^)]*), worker 1 ([^)]*)$' "$work/log"
expect "and can be fetched" "$weft" fetch "$id" --out "$work/broken"
"$weft" train "${long[@]}" --out "$work/unbroken" >/dev/null
expect "and matches the unbroken run" python3 tests/same_model.py "$WEFT_DATA/start.safetensors" "$work"/{un,}broken/model.safetensors

"$weft" keygen "$work/other.secret"
"$weft" status --secret-file "$work/other.secret" 2>"$work/stranger" || true
expect "a stranger is told why it is refused" grep -q "its cluster secret is not the one" "$work/stranger"
