#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
tutti=$build/tools/simulate/tutti-simulate

if [[ ! -x $tutti ]]; then
  echo "SKIPPED: estimates agree with a simulation: it needs SimGrid (libsimgrid-dev), and a build without sanitizers"
  exit
fi

# simulated NAME EXPRESSION ARGUMENT...: the expression is about the list of one result for each argument's options.
simulated() {
  local name=$1 expression=$2 options
  shift 2
  for options; do
    # shellcheck disable=SC2086 # Each argument holds several words.
    timeout 120 "$tutti" $options
  done | jq -s . >"$scratch/results.json"
  holds "$name" "$scratch/results.json" "len(d) == $# and ($expression)"
}

simulated "large collectives on 32 GPUs take within 25% of their estimates" \
  'all(abs(r["predicted_us"] / r["simulated_us"] - 1) < 0.25 for r in d)' \
  '-n 32 -s 256M' '-n 32 -s 256M -c all_gather' '-n 32 -s 256M -c reduce_scatter'
simulated "so do short ones, and those that wait for credits" \
  'all(abs(r["predicted_us"] / r["simulated_us"] - 1) < 0.25 for r in d)' \
  '-n 64 -s 128K -c all_gather' '-n 128 -s 8M -c all_gather -a hierarchical/relayed'
simulated "an all-reduce's laps overlap, so that NVLink is seldom idle" \
  'd[0]["simulated_us"] < 1.12 * 2**30 * 2 * 7 / 8 / 297e3' '-n 64 -s 1G -a hierarchical/pipelined'
simulated "a slow card's bytes set the time" \
  '1 <= d[0]["simulated_us"] / (64 * 2**20 * 3 / 4 / 880) < 1.05' \
  '-n 4 --gpus-per-machine 1 -c all_gather -s 64M -a ring/pipelined --network-speed 1'
simulated "a short message's hops set the time" '1 <= d[0]["simulated_us"] / (2 + 3 * (8 + 1)) < 1.05' \
  '-n 4 --gpus-per-machine 1 -c all_gather -s 64 -a ring/pipelined'
simulated "one machine can stand for all that do the same" \
  '[r["replayed_ranks"] for r in d] == [4, 24] and abs(d[0]["simulated_us"] / d[1]["simulated_us"] - 1) < 0.05' \
  '-n 24 --gpus-per-machine 4 -s 16M -a hierarchical/pipelined'{,' --unfolded'}
simulated "a tree's machines are all replayed, and extrapolated tiles change little" \
  'd[0]["replayed_ranks"] == 4 and d[1]["replayed_tiles"] < d[0]["replayed_tiles"]
   and abs(d[0]["simulated_us"] / d[1]["simulated_us"] - 1) < 0.1' \
  '-n 4 --gpus-per-machine 1 -s 128M -a tree/pipelined'{,' --most-messages 1000'}
expect "a native variant is refused" 2 "native.*name a plan variant" -n 8 -a mesh
