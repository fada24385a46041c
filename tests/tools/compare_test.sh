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

: >"$scratch/runs.txt"
expect "plain and registered buffers are set against the baseline without and with its registration" 0 \
  'plain \| 10.0 / 6.2 = 0.62 \[16\]; 3.1 = 0.31 \[16\+register\] \|.*registered \| 5.0 / 6.2 = 1.25 \[16\]; 3.1 = 0.62 \[16\+register\] \|.*windows \| 10.0 / 6.2 = 0.62 \[16\] \|' \
  "${compare[@]}" --collectives all_gather --sizes 16M long
(($(wc -l <"$scratch/runs.txt") == 6))
verdict "long calls take two runs for each number of blocks" $?
expect "compare tries only the settings that it is given" 0 'NCCL 0 at 8 4\+register;.*5.0 / 12.5 = 2.50 \[8\]; 12.5 = ' \
  "${compare[@]}" --settings 8,4+register,64 --sizes 16M long
expect "compare lists the settings when it is given none that it has" 1 'choose from 8, 16, 4, 8\+register' \
  "${compare[@]}" --settings fast long
expect "compare holds both libraries to each number of blocks" 0 'registered, 4 blocks \| 10.0 / 25.0 = 2.50 \[4\]; 12.5' \
  "${compare[@]}" --sizes 16M blocks
holds "the baseline may use fewer blocks than the limit, and never more" "$scratch/blocks.json" \
  '{(r["max_blocks"], *sorted(map(int, r["peer"]["times_us"]))) for r in d["results"]} == {(4, 4), (8, 4, 8), (16, 4, 8, 16)}'
expect "folds sets each reduction against an aligned f32 sum, and names the slowest" 0 \
  'i8 \| 1.00, 1.00 \| 1.50, 1.50 .*f32 \| 1.10, 1.10 .*12 of 16. The slowest:.  1.65 all_reduce, misaligned, i8 avg' \
  --build "$scratch/build" --out "$scratch" folds
MOCK_WRONG=1 expect "folds fails on a wrong result" 1 WRONG --build "$scratch/build" --out "$scratch" folds
expect "floor says how to get its program" 2 "build with the CUDA toolkit" --build "$scratch/build" --out "$scratch" floor

# steps LIBRARY SETTING ADDED_MS LOSS: writes the results of a training job, and prints their path.
steps() {
  local result="\"setting\": \"$2\", \"step_ms\": 20, \"enqueue_ms\": 9, \"added_ms\": $3, \"rounds_ms\": [$3, $3],
    \"loss\": $4, \"silent_loss\": 2"
  echo "{\"library\": \"$1\", \"ranks\": 4, \"home\": \"mock\", \"model\": \"mock\",
    \"results\": [{\"kind\": \"DDP\", $result}, {\"kind\": \"FSDP\", $result}]}" >"$scratch/$1-$2.json"
  echo "$scratch/$1-$2.json"
}
training=$here/../../scripts/training_table.py
tutti=$training expect "training sets Tutti's added time against the baseline's least" 0 \
  'FSDP \| 1.00 .* \| 2.00 .* \[8\+register\] \| 0.50 \| 3.00 \[8\]' \
  "$(steps tutti defaults 1 1.01)" "$(steps nccl 8 3 1)" "$(steps nccl 8+register 2 1)"
tutti=$training expect "training fails if the libraries end at different losses" 1 'DDP: WRONG' \
  "$(steps tutti defaults 1 1.5)" "$(steps nccl 8 3 1)"
tutti=$training expect "training names a job that left no figures" 1 'cannot read.*no figure of nccl' \
  "$(steps tutti defaults 1 1)" "$scratch/absent.json"

MOCK_WRONG=1 expect "compare fails on a wrong result of Tutti's" 1 WRONG "${compare[@]}" --ranks 32 unordered
expect "compare says what its budget left out" 1 "not run, for lack of time" "${compare[@]}" --budget-s 1 pair
MOCK_DEAF_DAEMON=1 tutti=$here/../../scripts/mps.py expect "mps.py gives its command's exit code" 3 "" sh -c 'exit 3'
daemons_are_gone() { ! sed 's|.*|/proc/&/status|' "$scratch/daemons" | xargs grep -s '^State:.*sleeping' | grep .; }
eventually daemons_are_gone
verdict "no daemon is left behind, not even one that ignores quit" $?
