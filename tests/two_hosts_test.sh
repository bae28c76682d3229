#!/usr/bin/env bash
# Trains across two test hosts that share no memory, with encryption and without. Usage: two_hosts_test.sh WEFT
set -euo pipefail
weft=$1
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/expect.sh
source "$root/tests/expect.sh"
if ! { command -v ip && command -v tc && unshare --net true && taskset -c 1 true; } >/dev/null 2>&1; then
  skip "two test hosts need root, iproute2 and two cores"
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export WEFT_SECRET_FILE=$work/cluster.secret
"$weft" keygen cluster.secret
"$weft" keygen other.secret
data=$root/tests/reference
job="$data/net.pbtxt --workers 2 --servers 1 --threads 1 --set 'net { layer { name: \"fc1\" partition: INPUT } }'"
eval "'$weft' train $job --out alone" >/dev/null 2>errors

for flag in "" --plain-tensors; do
  rm -rf spread
  weft_there="timeout 60 '$weft'"
  join="--join 10.77.0.1:7070 --data '$data' $flag"
  expect "the job trains on two hosts, and every node leaves $flag" "$root/scripts/two_hosts.sh" 1gbit \
    "$weft_there train $job --out spread --listen 0.0.0.0:7070 $flag" \
    "$weft_there worker $join --secret-file other.secret 2>stranger; $weft_there server $join & $weft_there worker $join && wait \$!" \
    >/dev/null 2>errors
  expect "to the model of one host, bit for bit" cmp alone/model.safetensors spread/model.safetensors
  expect "and a stranger is told why it cannot join" grep -q "its cluster secret is not the one in other.secret" stranger
done

# 10 MB at 1 MB/s.
cat >slow.pbtxt <<'END'
batch_size: 10 steps: 0 updater { sgd {} } cluster { workers: 2 timeout_seconds: 2 auto_partition: false }
data { train { random { shape: 250000 classes: 2 samples: 10 } } test { random { shape: 250000 classes: 2 samples: 10 } } }
net { layer { tanh {} workers: 0 } layer { softmax_loss {} workers: 1 } }
END
expect "a tensor that takes five timeouts to cross arrives" "$root/scripts/two_hosts.sh" 8mbit \
  "$weft_there train slow.pbtxt --out slow --listen 0.0.0.0:7070 2>slow.log" "$weft_there worker --join 10.77.0.1:7070" \
  >/dev/null 2>errors
expect "at the first attempt" test "$(grep -c ^Training slow.log)" = 1
