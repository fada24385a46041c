#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
module=$build/tests/tools/faulty/sample.so

TUTTI_TIMEOUT_MS=1234 expect "info shows links, modules and settings" 0 "nvlink.*ring, version.*TUTTI_TIMEOUT_MS +1234" info
TUTTI_TIMEOUT=5 expect "info names a misspelt setting" 2 "TUTTI_TIMEOUT" info

fake=$build/tests/fake_driver/libfake_cuda.so
on_fake_node() { TUTTI_CUDA_DRIVER=$fake CUDA_VISIBLE_DEVICES=0,1 FAKE_GPUS=2 FAKE_LINK=nvswitch "$@"; }
on_fake_node expect "info shows what NVML knows" 0 "PCIe at 64 GB/s, 18 NVLinks to NVSwitch at 450 GB/s" info
FAKE_NVML=none on_fake_node expect "info names the lack of NVML" 0 "NVML did not start.*Slow fallbacks.*libnvidia-ml" info
FAKE_NVML=none TUTTI_LOG=warn on_fake_node expect "a job warns of the lack of NVML" 0 "NVML did not answer" \
  bench -n 2 --home gpu -c all_reduce -s 8 --time-ms 0
expect "explain refuses a negative speed" 2 "network_speed is -1" explain --home host --network-speed=-1
expect "explain gives the speed to the kind of link in an hwloc file" 2 "pcie_speed is -1" \
  explain --hwloc-xml "$(dirname "$0")/../transport/topology/flat_pci.xml" --gpu-link-speed=-1

steering=$'\e]0;x\a\n\xff\xc2\x9b' shown='\\x1b]0;x\\x07\\n[^\\]+\\x9b'
TUTTI_MODULE_PATH=$scratch/$steering:$scratch expect "info warns of useless module paths, and shows them as text" 0 \
  "MODULE_PATH +$scratch/$shown.*Warnings.*/$shown was refused.*warning: .*holds no file" info
[[ $(<"$scratch/output") != *[$'\e\a']* ]]
verdict "info prints no control character" $?
sed 's/channels=1"/channels=1 "/' "$(dirname "$0")/../core/select/tuning-0.1.json" >"$scratch/tuning.json"
TUTTI_TUNING_FILE=$scratch/tuning.json expect "info warns of a tuning table that fits no job" 0 "warning: .*fits no job" info
TUTTI_TUNING_FILE=$scratch/tuning.json expect "explain warns that no tuning table fits" 0 "warning: no tuning table" \
  explain -n 2 --home host

expect "an all-to-all of 1 MiB among 8 ranks of a GPU can be zero-copy" 0 '\* mesh/one_shot' \
  explain -n 8 --home gpu --gpus-per-machine 1 -c all_to_all -s 1M

cluster=(explain -n 16384 --ranks-per-machine 8 --gpus-per-machine 8)
expect "explain shows why variants declined" 0 "predicted.*declined: " "${cluster[@]}" -s 8
"$tutti" "${cluster[@]}" -s 8 --json >"$scratch/explain.json"
holds "explain picks few hops for a small call on many ranks" "$scratch/explain.json" \
  'sum(link["hops"] for link in d["calls"][0]["candidates"][0]["links"].values()) < 64'
expect "explain prints a plan" 0 "channel 0.*input\[0\] -> rank" explain -n 4 --home host -a ring --plan 1 --svg "$scratch/plan.svg"
expect "explain prints runs" 0 "of 3 blocks: output\[1, stride 2\] -> rank 0" explain -n 6 --home host -c all_gather -a bruck --plan 1
"$tutti" explain -n 6 --home host -c all_gather -a bruck -s 48 --plan 1 --json >"$scratch/runs.json"
holds "explain gives a plan as JSON" "$scratch/runs.json" 'd["calls"][0]["plan"]["channels"][0][-1]["run"] == 3'
is_svg "explain draws every rank's plan" "$scratch/plan.svg" "rank 3"
expect "explain refuses an op that the type lacks" 2 "xor" explain --home host --op xor
expect "explain lists the collectives when one is unknown" 2 "all_gather" explain -c all_gander
FAULT=twice TUTTI_MODULE_PATH=$module expect "explain shows that a wrong plan is declined, and the plan" 1 \
  "sample/all +declined: its plan fails verification.*channel 0" explain -n 2 --home host -s 8 -a sample/all --plan 0
echo '{"ranks": 2, "launch": "</text><script>\u001b\uffff", "home": "host", "results": [{"bytes": 8, "time_us": 1,
  "collective": "a", "dtype": "b", "buffers": "c", "mode": "d", "requested": "auto"}]}' >"$scratch/results.json"
expect "plot takes odd names" 0 "" plot "$scratch/results.json" -o "$scratch/plot.svg"
is_svg "plot draws odd names as text" "$scratch/plot.svg" '</text><script>\x1b\uffff'

subjects=(-n "1,2,5,12") few_ranks=()
[[ -z ${SANITIZED:-} ]] || subjects=("$build/algos/ring.so" -n "1,3") few_ranks=(-n "2,5")
expect "verify passes the bundled modules" 0 " 0 failed" verify "${subjects[@]}"
expect "verify passes a correct module" 0 "ok +sample/all.* [1-9][0-9]* runs" verify "$module" "${few_ranks[@]}"
FAULT="none, as a new collective" expect "verify runs a module's own collective" 0 "total.* [1-9][0-9]* runs" verify "$module" -n 2
FAULT=abi expect "verify refuses another ABI" 1 "FAILED +ABI" verify "$module"
FAULT=twice expect "verify finds a wrong plan" 1 "plans: 2 ranks on one machine.*rank [01]" verify "$module"
FAULT=deadlock expect "verify finds a deadlock" 1 "plans: 2 ranks.*deadlock" verify "$module"
FAULT=estimate expect "verify finds a false estimate" 1 "estimates: .*claims 0 bytes" verify "$module" --plans-only "${few_ranks[@]}"
FAULT=step expect "verify finds a wrong step by running it" 1 "runs: a wrong result" verify "$module" -n 2
expect "verify does not pass a module that declines everything" 1 "too many ranks" verify "$module" -n 9 --plans-only
expect "verify names a file that is no module" 1 "FAILED +ABI: .*common.sh" verify "$(dirname "$0")/common.sh"
