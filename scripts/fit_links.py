#!/usr/bin/env python3
"""Fits the efficiency and latency of NVLink and PCIe to published times of NCCL, for core/select/costs.hpp.

The file of times has the columns device, source, op, gpus, bytes and us. The model is Tutti's own of its ring, as
`tutti explain` gives it. docs/predictions.md has the method and the results.
"""

import argparse
import csv
import json
import math
import statistics
import subprocess
from dataclasses import dataclass
from itertools import groupby
from typing import Any

# A word of the device's name, its link, and that link's nominal GB/s in one direction.
GPUS = {"A100": ("nvlink", 300), "H100": ("nvlink", 450), "B200": ("nvlink", 900), "L40S": ("pcie", 32)}
DEFAULT_SPEEDS = {"nvlink": 450, "pcie": 32}  # Those at which `tutti info` lists its costs.
RINGS = ("all_reduce", "all_gather", "reduce_scatter")
LEAST_BYTES = 16 << 20


@dataclass(frozen=True)
class Fit:
    efficiency: float
    hop_us: float

    def __str__(self) -> str:
        return f"efficiency {self.efficiency:.2f}, hop {self.hop_us:.1f} us"


@dataclass(frozen=True)
class Point:
    gpu: str
    gpus: int
    published_us: float
    explained_us: float
    built_in: Fit
    hops: float
    nominal_us: float  # For its bytes at the nominal speed.

    def ratio(self, fit: Fit) -> float:
        """The model's time with `fit` in place of the library's constants, over the published time."""
        latency = self.hops * (fit.hop_us - self.built_in.hop_us)
        transfer = self.nominal_us * (1 / fit.efficiency - 1 / self.built_in.efficiency)
        return (self.explained_us + latency + transfer) / self.published_us


def ask(tutti: str, *words: object) -> Any:
    return json.loads(subprocess.run([tutti, *map(str, words), "--json"], check=True, stdout=subprocess.PIPE).stdout)


def read_rings(path: str) -> list[tuple[str, int, str, int, float]]:
    """NCCL's all-reduce on 8 H100s or B200s uses NVSwitch multicast, and is no ring."""
    with open(path, newline="", encoding="utf-8") as file:
        rows = [
            (gpu, int(row["gpus"]), row["op"], int(row["bytes"]), float(row["us"]))
            for row in csv.DictReader(file)
            for gpu in GPUS
            if gpu in row["device"] and row["source"] == "NCCL" and row["op"] in RINGS
        ]
    multicast = {("H100", 8, "all_reduce"), ("B200", 8, "all_reduce")}
    return sorted(row for row in rows if row[3] >= LEAST_BYTES and row[:3] not in multicast)


def explain(tutti: str, rows: list[tuple[str, int, str, int, float]]) -> list[Point]:
    costs = {cost["link_class"]: cost for cost in ask(tutti, "info")["link_costs"] if cost["wire"] == "bulk"}
    points = []
    for (gpu, gpus, collective), group in groupby(rows, key=lambda row: row[:3]):
        link, speed = GPUS[gpu]
        built_in = Fit(costs[link]["gigabytes_per_second"] / DEFAULT_SPEEDS[link], costs[link]["hop_microseconds"])
        times = [row[3:] for row in group]
        machine = ("-n", gpus, "--gpus-per-machine", gpus, "--gpu-link", link, "--gpu-link-speed", speed)
        sizes = ",".join(str(size) for size, _ in times)
        for (_, us), call in zip(times, ask(tutti, "explain", *machine, "-c", collective, "-s", sizes)["calls"]):
            ring = next(each for each in call["candidates"] if each["algorithm"] == "ring/pipelined")
            load = ring["links"][link]
            points.append(Point(gpu, gpus, us, ring["microseconds"], built_in, load["hops"], load["bytes"] / speed / 1e3))
    return points


def fit_to(points: list[Point]) -> Fit:
    """Least absolute error of the logarithm, which a few outliers do not move."""
    grid = (Fit(percent / 100, halves / 2) for percent in range(30, 101) for halves in range(1, 41))
    return min(grid, key=lambda fit: sum(abs(math.log(point.ratio(fit))) for point in points))


def errors(points: list[Point], fit: Fit) -> str:
    each = [abs(point.ratio(fit) - 1) for point in points]
    return f"median error {statistics.median(each):.1%}, worst {max(each):.0%}, of {len(each)} times"


def report(points: list[Point]) -> None:
    nvlink = [point for point in points if GPUS[point.gpu][0] == "nvlink"]
    kinds = sorted({point.gpu for point in nvlink})
    for gpu in kinds if len(kinds) > 1 else []:
        fit = fit_to([point for point in nvlink if point.gpu != gpu])
        held = [point for point in nvlink if point.gpu == gpu]
        print(f"NVLink without {gpu}: {fit}; on {gpu}: {errors(held, fit)}")
    # More GPUs than two share host bridges, of which the file says nothing.
    pcie = [point for point in points if GPUS[point.gpu][0] == "pcie"]
    if pairs := [point for point in pcie if point.gpus == 2]:
        fit = fit_to(pairs)
        for gpus in sorted({point.gpus for point in pcie}):
            print(f"PCIe on 2 GPUs: {fit}; on {gpus}: {errors([each for each in pcie if each.gpus == gpus], fit)}")
    for gpu, group in groupby(points, key=lambda point: point.gpu):
        own = list(group)
        print(f"As built, {own[0].built_in}; on {gpu}: {errors(own, own[0].built_in)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", help="the CSV file of published times")
    parser.add_argument("--tutti", default="build/tools/tutti", help="the command (default: %(default)s)")
    options = parser.parse_args()
    try:
        rows = read_rings(options.times)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read the times ({error!r}); give a CSV file with the columns that --help lists")
    if not rows or not all(0 < row[4] < math.inf for row in rows):
        parser.error(f"the file needs NCCL's times from 16 MiB on one of {', '.join(GPUS)}, all above zero")
    try:
        report(explain(options.tutti, rows))
    except (OSError, subprocess.CalledProcessError) as error:
        parser.error(f"cannot run tutti ({error}); build it, or name it with --tutti")


if __name__ == "__main__":
    main()
