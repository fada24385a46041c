#!/usr/bin/env python3
"""Makes one table of scripts/compare: runs `tutti bench` at each setting of NCCL, and keeps its fastest times.

NCCL reads its settings once in a process, so each needs a run of its own. Tutti is timed in every run, and its figure
is the median of those. Options that are not listed here go to `tutti bench`.
"""

import argparse
import contextlib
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


@dataclass
class Setting:
    name: str
    variables: dict[str, str]
    plain_only: bool = False
    below: int | None = None  # Only for sizes under this.


def list_settings(ranks_per_gpu: int, max_blocks: int, graphs: bool) -> list[Setting]:
    """The likeliest winners come first, in case time runs out."""
    most = min(RESIDENT_BLOCKS // ranks_per_gpu, max_blocks or 64, 64)
    caps = [cap for cap in (8, 16, 4, 32, 64) if cap <= most] or [max(most, 1)]
    largest = max(caps)
    if ranks_per_gpu == 1 and not max_blocks:
        caps, largest = [0, *caps], 0  # NCCL's own choice.

    def setting(cap: int, word: str = "", plain_only: bool = False, below: int | None = None, **more: str) -> Setting:
        names = ("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_SYM_CTAS", "NCCL_MIN_P2P_NCHANNELS") if cap else ()
        variables = dict.fromkeys(names, str(cap)) | {"NCCL_GRAPH_MIXING_SUPPORT": "0"} | more
        return Setting(f"{cap or 'any'}{word}", variables, plain_only, below)

    settings = [setting(cap) for cap in caps]
    # The symmetric kernels are NCCL's fastest for short calls, and on plain buffers its slowest by far from 1 MiB.
    settings += [setting(cap, "+nowin", True, 1 << 20, NCCL_SYM_NOWIN_ENABLE="1") for cap in caps if cap <= 16]
    if graphs:
        settings.append(setting(largest, "+mixing", NCCL_GRAPH_MIXING_SUPPORT="1"))
        unordered = {"NCCL_SYM_NOWIN_ENABLE": "1", "NCCL_GRAPH_STREAM_ORDERING": "0"}
        settings.append(setting(caps[0], "+nowin+unordered", False, 1 << 20, **unordered))
        settings.append(setting(largest, "+register", True, NCCL_LEGACY_CUDA_REGISTER="1"))
    # NCCL sizes those kernels' grids by itself, which is safe on a shared GPU only while the calls are short.
    settings.append(setting(largest, "+nowin+auto", False, 32 << 10, NCCL_SYM_NOWIN_ENABLE="1", NCCL_SYM_CTAS="0"))
    return settings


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
        buffers = [kind for kind in self.options.buffers if kind == "plain" or not setting.plain_only]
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
            command += ["--max-blocks", str(options.max_blocks), *self.bench_options]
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


def merge(documents: list[tuple[Setting, Json]]) -> list[Json]:
    """One result a case, in the form of `tutti bench --json`."""
    cases: dict[tuple[Any, ...], list[tuple[str, Json]]] = {}
    for setting, document in documents:
        for result in document["results"]:
            key = tuple(result.get(name) for name in ("collective", "dtype", "buffers", "mode", "bytes", "matrix"))
            cases.setdefault(key, []).append((setting.name, result))
    merged = []
    for runs in cases.values():
        ours = [result for _, result in runs if "time_us" in result]
        if not ours:
            merged.append(runs[0][1])  # Declined.
            continue
        ours.sort(key=lambda result: result["time_us"])
        best = ours[len(ours) // 2] | {"correct": all(result["correct"] for result in ours)}
        best["times_us"] = [result["time_us"] for result in ours]
        best.pop("peer", None)
        theirs = {name: result["peer"] for name, result in runs if "time_us" in result.get("peer", {})}
        best["peer_wrong"] = [name for name, peer in theirs.items() if not peer["correct"]]
        if times := {name: peer["time_us"] for name, peer in theirs.items() if peer["correct"]}:
            winner = min(times, key=times.__getitem__)
            best["peer"] = theirs[winner] | {"setting": winner, "times_us": times}
        merged.append(best)
    return merged


def cell_text(result: Json) -> str:
    def number(value: float) -> str:
        return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"

    if "time_us" not in result:
        return "declined"
    if not result["correct"]:
        return "WRONG"
    if "peer" not in result:
        return f"{number(result['time_us'])} / none"
    ours, theirs = result["time_us"], result["peer"]["time_us"]
    return f"{number(ours)} / {number(theirs)} = {theirs / ours:.2f} [{result['peer']['setting']}]"


def table_lines(results: list[Json]) -> list[str]:
    varying = [name for name in ("dtype", "buffers", "mode") if len({result.get(name) for result in results}) > 1]
    rows: dict[str, dict[str, str]] = {}
    for result in results:
        if "matrix" in result:
            row, column = result["matrix"], result["buffers"]
        else:
            row, column = ", ".join(result[name] for name in ("collective", *varying)), size_text(result["bytes"])
        rows.setdefault(row, {})[column] = cell_text(result)
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [["Call", *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(cells.get(column, "not run") for column in columns)] for row, cells in rows.items()]
    return ["| " + " | ".join(line) + " |" for line in lines]


def summary_lines(results: list[Json], documents: list[tuple[Setting, Json]]) -> list[str]:
    lines = []
    paired = [result for result in results if "peer" in result]
    if ratios := [result["peer"]["time_us"] / result["time_us"] for result in paired]:
        lines.append(
            f"Geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}; "
            f"slower in {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
        )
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
    parser.add_argument("--max-blocks", type=int, default=0)
    return parser.parse_known_args()


def main() -> int:
    options, bench_options = parse_options()
    mps.exit_on_signals()
    start = time.monotonic()
    merged_path = Path(f"{options.out}.json")
    merged_path.unlink(missing_ok=True)
    settings = list_settings(options.ranks_per_gpu, options.max_blocks, "graph" in options.mode)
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
