#!/usr/bin/env python3
"""Makes one table of scripts/compare: runs `tutti bench` at each setting of NCCL, and keeps its fastest times.

NCCL reads its settings once in a process, so each needs a run of its own. Tutti is timed in every run, and its figure
is the median of those. Options that are not listed here go to `tutti bench`.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mps

Json = dict[str, Any]
UNITS = {"G": 1 << 30, "M": 1 << 20, "K": 1 << 10}
RESIDENT_BLOCKS = 128  # Of all ranks on a GPU together. With more, NCCL's kernels wait for each other for ever.
LONGEST_RUN_SECONDS = 120
ROW_BYTES = 8192  # In the workload "fused_norm".
LEGACY_REGISTER = "NCCL_LEGACY_CUDA_REGISTER"  # Without it, NCCL shares no cudaMalloc memory, not even in a graph.
PEERS = {"peer": "NCCL", "peer_registered": "NCCL with its own registration"}


@dataclass
class Setting:
    name: str
    variables: dict[str, str]
    cap: int  # Blocks a rank; 0 for no limit.
    only: str | None = None  # One kind of buffers.
    below: int | None = None  # Only for sizes under this.

    @property
    def registers(self) -> bool:
        return self.variables[LEGACY_REGISTER] == "1"


def is_within(cap: int, limit: int) -> bool:
    return limit == 0 or 0 < cap <= limit


def list_settings(options: argparse.Namespace) -> list[Setting]:
    """The likeliest winners come first, in case time runs out."""
    limits, graphs = options.max_blocks, "graph" in options.mode
    most = min(RESIDENT_BLOCKS // options.ranks_per_gpu, max(limit or 64 for limit in limits), 64)
    caps = [cap for cap in dict.fromkeys((8, 16, 4, 32, 64, *limits)) if 0 < cap <= most] or [max(most, 1)]
    largest = max(caps)
    if options.ranks_per_gpu == 1 and 0 in limits:
        caps, largest = [0, *caps], 0  # NCCL's own choice.

    def setting(cap: int, word: str = "", only: str | None = None, below: int | None = None, **more: str) -> Setting:
        names = ("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_SYM_CTAS", "NCCL_MIN_P2P_NCHANNELS") if cap else ()
        variables = dict.fromkeys(names, str(cap)) | {"NCCL_GRAPH_MIXING_SUPPORT": "0", LEGACY_REGISTER: "0"} | more
        return Setting(f"{cap or 'any'}{word}", variables, cap, only, below)

    settings = [setting(cap) for cap in caps]
    if "registered" in options.buffers:
        settings += [setting(cap, "+register", "registered", NCCL_LEGACY_CUDA_REGISTER="1") for cap in caps]
    elif graphs:
        settings.append(setting(largest, "+register", "plain", NCCL_LEGACY_CUDA_REGISTER="1"))
    # The other settings move NCCL's time by microseconds, or apply only to short calls.
    if not options.workloads and all(parse_size(size) >= UNITS["M"] for size in options.sizes):
        return settings
    # The symmetric kernels are NCCL's fastest for short calls, and on plain buffers its slowest by far from 1 MiB.
    settings += [setting(cap, "+nowin", "plain", 1 << 20, NCCL_SYM_NOWIN_ENABLE="1") for cap in caps if cap <= 16]
    if graphs:
        settings.append(setting(largest, "+mixing", NCCL_GRAPH_MIXING_SUPPORT="1"))
        unordered = {"NCCL_SYM_NOWIN_ENABLE": "1", "NCCL_GRAPH_STREAM_ORDERING": "0"}
        settings.append(setting(caps[0], "+nowin+unordered", None, 1 << 20, **unordered))
    # NCCL sizes those kernels' grids by itself, which is safe on a shared GPU only while the calls are short.
    settings.append(setting(largest, "+nowin+auto", None, 32 << 10, NCCL_SYM_NOWIN_ENABLE="1", NCCL_SYM_CTAS="0"))
    return settings


def choose_settings(options: argparse.Namespace) -> list[Setting]:
    """A name that this table lacks is passed over, so that one list serves tables of several rank counts."""
    settings = list_settings(options)
    chosen = [setting for setting in settings if not options.settings or setting.name in options.settings]
    if not chosen:
        sys.exit(f"--settings names none of this table's; choose from {', '.join(each.name for each in settings)}")
    return chosen


def parse_size(text: str) -> int:
    return int(text[:-1]) * UNITS[text[-1]] if text[-1] in UNITS else int(text)


def size_text(size: int) -> str:
    return next((f"{size // unit}{letter}" for letter, unit in UNITS.items() if size and size % unit == 0), str(size))


class Runs:
    """The runs of one table, and what went amiss in them."""

    def __init__(self, options: argparse.Namespace, bench_options: list[str]) -> None:
        self.options = options
        self.bench_options = bench_options
        self.documents: list[tuple[Setting, Json]] = []
        self.notes: list[str] = []
        self.out_of_time = False
        self.daemon = contextlib.ExitStack()
        self.daemon_variables: dict[str, str] = {}

    def measure(self, setting: Setting) -> None:
        if self.options.workloads:
            self.launch(setting, [], "")
            return
        sizes = [size for size in self.options.sizes if setting.below is None or parse_size(size) < setting.below]
        buffers = [kind for kind in self.options.buffers if setting.only in (None, kind)]
        if not buffers or (setting.below and not sizes):
            return
        choice = ["--buffers", ",".join(buffers), *(["-s", ",".join(sizes)] if sizes else [])]
        collectives = self.options.collectives
        document = self.launch(setting, [*choice, "-c", ",".join(collectives)], "")
        if document and not document["complete"]:
            # One more run, so that a stall in one collective does not cost NCCL this setting in those after it.
            each = len(buffers) * len(self.options.mode.split(",")) * max(len(sizes), 1)
            if rest := collectives[len(document["results"]) // each + 1 :]:
                self.launch(setting, [*choice, "-c", ",".join(rest)], "-rest")

    def launch(self, setting: Setting, choice: list[str], suffix: str) -> Json | None:
        options = self.options
        seconds = min(LONGEST_RUN_SECONDS, options.deadline - time.time())
        if seconds < 3:
            if not self.out_of_time:
                self.notes.append(f"{setting.name} and later settings: not run, for lack of time")
            self.out_of_time = True
            return None
        if options.mps and not self.daemon_variables:
            self.daemon_variables = self.daemon.enter_context(mps.private_daemon())
        stem = options.out.parent / "runs" / f"{options.out.name}-{setting.name}{suffix}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        result, log = Path(f"{stem}.json"), Path(f"{stem}.txt")
        result.unlink(missing_ok=True)
        command = ["timeout", "-k", "3", f"{seconds:.0f}", options.tutti]
        if options.workloads:
            most_rows = ((setting.below or UNITS["G"]) - 1) // ROW_BYTES
            command += ["run", "-n", str(options.ranks), *options.workloads, str(result), str(most_rows)]
        else:
            command += ["bench", "-n", str(options.ranks), "--mode", options.mode, "--json", str(result), *choice]
            # Tutti runs at the tightest of its limits that admits this setting.
            limits = [limit for limit in options.max_blocks if is_within(setting.cap, limit)]
            command += ["--max-blocks", str(min(filter(None, limits), default=0)), *self.bench_options]
        environment = {**os.environ, **self.daemon_variables, **setting.variables}
        with log.open("w") as output:
            job = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            try:
                code = job.wait()
            finally:
                job.terminate()  # `timeout` passes it on, and later kills.
                job.wait()
        document = None
        with contextlib.suppress(OSError, ValueError):
            document = json.loads(result.read_text())
            self.documents.append((setting, document))
        if code != 0:
            causes = [line for line in log.read_text(errors="replace").splitlines() if line.startswith("tutti:")]
            cause = f"stopped after {seconds:.0f} s" if code == 124 else causes[0] if causes else f"exit code {code}"
            self.notes.append(f"{setting.name}: {cause[:240]} ({log.name})")
            self.out_of_time |= time.time() >= options.deadline - 1
            # A client that ends in mid-kernel spoils the daemon.
            self.daemon.close()
            self.daemon_variables = {}
        return document


def call_of(result: Json) -> tuple[Any, ...]:
    """What two results must share to be set against each other. Plain and registered buffers are the same memory."""
    names = ("collective", "dtype", "op", "misaligned", "mode", "bytes", "matrix")
    return (*(result.get(name) for name in names), result["buffers"] == "windows")


def fastest(timings: list[tuple[Setting, Json]]) -> Json | None:
    right = [(setting.name, peer) for setting, peer in timings if peer["correct"]]
    right.sort(key=lambda pair: pair[1]["time_us"])
    if not right:
        return None
    return right[0][1] | {"setting": right[0][0], "times_us": {name: peer["time_us"] for name, peer in right}}


def merge(documents: list[tuple[Setting, Json]]) -> list[Json]:
    """One result a case, in the form of `tutti bench --json`, with NCCL's fastest times under the keys of PEERS."""
    cases: dict[tuple[Any, ...], list[Json]] = {}
    peers: dict[tuple[Any, ...], list[tuple[Setting, Json]]] = {}
    for setting, document in documents:
        for result in document["results"]:
            cases.setdefault((call_of(result), result["buffers"], result.get("max_blocks", 0)), []).append(result)
            if "time_us" in result.get("peer", {}):
                peers.setdefault(call_of(result), []).append((setting, result["peer"]))
    merged = []
    for (call, _, limit), runs in cases.items():
        ours = sorted((result for result in runs if "time_us" in result), key=lambda result: result["time_us"])
        if not ours:
            merged.append(runs[0])  # Declined.
            continue
        best = ours[len(ours) // 2] | {"correct": all(result["correct"] for result in ours)}
        best["times_us"] = [result["time_us"] for result in ours]
        best.pop("peer", None)
        theirs = [(setting, peer) for setting, peer in peers.get(call, []) if is_within(setting.cap, limit)]
        best["peer_wrong"] = [setting.name for setting, peer in theirs if not peer["correct"]]
        for key, registers in zip(PEERS, (False, True)):
            if peer := fastest([timing for timing in theirs if timing[0].registers == registers]):
                best[key] = peer
        merged.append(best)
    return merged


def cell_text(result: Json) -> str:
    def number(value: float) -> str:
        return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"

    def beside(peer: Json) -> str:
        return f"{number(peer['time_us'])} = {peer['time_us'] / result['time_us']:.2f} [{peer['setting']}]"

    if "time_us" not in result:
        return "declined"
    if not result["correct"]:
        return "WRONG"
    text = f"{number(result['time_us'])} / {beside(result['peer']) if 'peer' in result else 'none'}"
    return f"{text}; {beside(result['peer_registered'])}" if "peer_registered" in result else text


def table_lines(results: list[Json]) -> list[str]:
    def word(result: Json, name: str) -> str:
        return f"{result[name] or 'any'} blocks" if name == "max_blocks" else result[name]

    names = ("dtype", "op", "buffers", "mode", "max_blocks")
    varying = [name for name in names if len({result[name] for result in results if name in result}) > 1]
    rows: dict[str, dict[str, str]] = {}
    for result in results:
        if "matrix" in result:
            row, column = result["matrix"], result["buffers"]
        else:
            row = ", ".join(word(result, name) for name in ("collective", *varying) if name in result)
            column = size_text(result["bytes"])
        rows.setdefault(row, {})[column] = cell_text(result)
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [["Call", *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(cells.get(column, "not run") for column in columns)] for row, cells in rows.items()]
    return ["| " + " | ".join(line) + " |" for line in lines]


def summary_lines(results: list[Json], documents: list[tuple[Setting, Json]]) -> list[str]:
    lines = []
    for buffers, (key, label) in itertools.product(dict.fromkeys(each["buffers"] for each in results), PEERS.items()):
        alike = [result for result in results if result["buffers"] == buffers and key in result]
        if ratios := [result[key]["time_us"] / result["time_us"] for result in alike]:
            lines.append(
                f"{buffers.capitalize()}, over {label}: geometric mean {statistics.geometric_mean(ratios):.2f}, "
                f"lowest {min(ratios):.2f}; slower in {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
            )
    paired = [result for result in results if "peer" in result]
    for result in paired:
        if result["bytes"] == 1024 and result["buffers"] == "plain" and "host_us" in result:
            lines.append(f"CPU µs to enqueue 1K: {result['host_us']:.1f} / {result['peer']['host_us']:.1f}")
    # Memory grows with the calls made, so only runs of every case compare.
    costs = [run["costs"] for _, run in documents if "costs" in run and len(run["results"]) == len(results)]
    for key, name, unit in (
        ("create_ms", "Creation, ms", 1),
        ("first_call_ms", "First call, ms", 1),
        ("gpu_bytes", "GPU memory a rank, MiB", 1 << 20),
    ):
        if costs and key in costs[0]["tutti"]:
            ours = statistics.median(run["tutti"][key] for run in costs)
            lines.append(f"{name}: {ours / unit:.0f} / {min(run['peer'][key] for run in costs) / unit:.0f}")
    return lines


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    def words(text: str) -> list[str]:
        return text.split(",")

    def numbers(text: str) -> list[int]:
        return [int(word) for word in words(text)]

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tutti", required=True, help="the command")
    parser.add_argument("--out", required=True, type=Path, help="path of the merged results, without .json")
    parser.add_argument("--ranks", required=True, type=int)
    parser.add_argument("--ranks-per-gpu", required=True, type=int)
    parser.add_argument("--mps", action="store_true", help="run under a private MPS daemon")
    parser.add_argument("--deadline", type=float, default=float("inf"), help="in seconds since 1970")
    parser.add_argument("--collectives", type=words, default=["all_reduce"])
    parser.add_argument("--sizes", type=words, default=[])
    parser.add_argument("--buffers", type=words, default=["plain"])
    parser.add_argument("--mode", default="eager")
    parser.add_argument("--workloads", nargs=3, metavar=("PROGRAM", "LIBNCCL", "MODULE"), help="in place of `bench`")
    parser.add_argument("--max-blocks", type=numbers, default=[0], help="limits on both libraries; 0 for none")
    parser.add_argument("--settings", type=words, default=[], help="only these of NCCL's, such as 8,16,8+register")
    options, bench_options = parser.parse_known_args()
    if "registered" in options.buffers and "plain" not in options.buffers:
        options.buffers.insert(0, "plain")  # They give NCCL's time without registration.
    return options, bench_options


def main() -> int:
    options, bench_options = parse_options()
    mps.exit_on_signals()
    start = time.monotonic()
    merged_path = Path(f"{options.out}.json")
    merged_path.unlink(missing_ok=True)
    settings = choose_settings(options)
    runs = Runs(options, bench_options)
    with runs.daemon:
        for setting in settings:
            runs.measure(setting)

    results = merge(runs.documents)
    wrong = sorted({name for result in results for name in result.get("peer_wrong", [])})
    notes = runs.notes + [f"{name}: NCCL gave a wrong result, whose time does not count" for name in wrong]
    complete = not runs.out_of_time and any(run["complete"] and not each.below for each, run in runs.documents)
    if results:
        first = runs.documents[0][1]
        ours = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("TUTTI_")]
        ours = [entry for entry in ours if not entry.startswith("TUTTI_TOKEN=")]
        tried = {setting.name: document["peer"]["settings"] for setting, document in runs.documents}
        document = {key: value for key, value in first.items() if key != "costs"}
        document |= {"peer": first["peer"] | {"settings": tried}, "settings": ours, "notes": notes}
        merged_path.write_text(json.dumps(document | {"complete": complete, "results": results}, indent=1))
        print(
            f"{first['ranks']} ranks on {first['home']}, sharing {first['sharing']}, {options.mode}; "
            f"Tutti at {' '.join(ours) or 'its defaults'}; NCCL {first['peer']['version']} at {' '.join(tried)}; "
            f"{time.monotonic() - start:.0f} s"
        )
        print(*table_lines(results), *summary_lines(results, runs.documents), sep="\n")
    for note in notes:
        print("!", note)
    if not complete:
        print("! INCOMPLETE: NCCL may be faster than this shows")
    return 0 if complete and all(result.get("correct") and "peer" in result for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
