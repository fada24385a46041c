#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
here=$(realpath "$(dirname "$0")")
mkdir -p "$scratch/build/tools"
ln -s "$here/mocks/bench.py" "$scratch/build/tools/tutti"
export PATH=$here/mocks:$PATH MOCK_LOGS=$scratch
unset CUDA_MPS_PIPE_DIRECTORY
tutti=$here/../../scripts/compare
compare=(--build "$scratch/build" --out "$scratch" --nccl "$0")
json=$scratch/headline.json
winners='[r["peer"]["setting"] for r in d["results"] if (r["collective"], r["buffers"]) == '

expect "compare prints the baseline's fastest time and its setting" 0 \
  'all_reduce, plain \| 10.0 / 1.6 = 0.16 \[16\+nowin\]' "${compare[@]}" headline
holds "the best setting is chosen size by size" "$json" "$winners"'("all_reduce", "plain")] == 3 * ["16+nowin"] + ["16", "16", "8"]'
holds "a stall in one collective does not cost the baseline that setting in others" "$json" \
  "$winners"'("broadcast", "windows")][-1] == "16"'
holds "stalls and wrong results of the baseline are reported" "$json" \
  '"no progress" in d["notes"][0] and "16+register: NCCL gave a wrong" in d["notes"][-1]'
(($(wc -l <"$scratch/daemons") > 1))
verdict "a run that fails is followed by a fresh MPS daemon" $?
MOCK_WRONG=1 expect "compare fails on a wrong result of Tutti's" 1 WRONG "${compare[@]}" --ranks 32 unordered
expect "compare says what its budget left out" 1 "not run, for lack of time" "${compare[@]}" --budget-s 1 pair
MOCK_DEAF_DAEMON=1 tutti=$here/../../scripts/mps.py expect "mps.py gives its command's exit code" 3 "" sh -c 'exit 3'
daemons_are_gone() { ! sed 's|.*|/proc/&/status|' "$scratch/daemons" | xargs grep -s '^State:.*sleeping' | grep .; }
eventually daemons_are_gone
verdict "no daemon is left behind, not even one that ignores quit" $?
