#!/usr/bin/env python3
"""Usage: scripts/folds_table.py RESULTS.json...

Makes the tables of `scripts/compare folds` from files of `tutti bench --json`: each reduction's time by the byte, over
that of an aligned f32 sum of the same collective and size.
"""

import json
import sys
from pathlib import Path
from typing import Any

from best_of_nccl import size_text

Json = dict[str, Any]
MARGIN = 1.15
WORST_SHOWN = 8


def time_by_byte(result: Json) -> float:
    return result["time_us"] / result["bytes"]


def add_ratios(results: list[Json]) -> list[Json]:
    """Gives the aligned f32 sums. A size is rounded to whole elements, so the nearest one counts as the same."""
    timed = [result for result in results if result.get("correct")]
    sums = [each for each in timed if (each["dtype"], each["op"], each["misaligned"]) == ("f32", "sum", False)]
    for result in timed:
        alike = [each for each in sums if each["collective"] == result["collective"]]
        nearest = min(alike, key=lambda each: abs(each["bytes"] - result["bytes"]), default=None)
        if nearest and abs(nearest["bytes"] / result["bytes"] - 1) < 0.01:
            result["ratio"] = time_by_byte(result) / time_by_byte(nearest)
    return sums


def cell_text(result: Json) -> str:
    if "time_us" not in result:
        return "declined"
    if not result["correct"]:
        return "WRONG"
    return f"{result['ratio']:.2f}" if "ratio" in result else "no sum"


def form_of(result: Json) -> str:
    return f"{result['collective']}, {'misaligned' if result['misaligned'] else 'aligned'}"


def table_lines(form: str, results: list[Json]) -> list[str]:
    ops = list(dict.fromkeys(result["op"] for result in results))
    rows: dict[str, dict[str, list[str]]] = {}
    for result in results:
        rows.setdefault(result["dtype"], {}).setdefault(result["op"], []).append(cell_text(result))
    lines = [[form, *ops], ["---"] * (len(ops) + 1)]
    lines += [[dtype, *(", ".join(cells.get(op, ["-"])) for op in ops)] for dtype, cells in rows.items()]
    return ["| " + " | ".join(line) + " |" for line in lines]


def summary_lines(results: list[Json]) -> list[str]:
    rated = sorted((result for result in results if "ratio" in result), key=lambda result: -result["ratio"])
    within = sum(result["ratio"] <= MARGIN for result in rated)
    lines = [f"Within {MARGIN - 1:.0%} of an f32 sum: {within} of {len(results)}. The slowest:"]
    for each in rated[:WORST_SHOWN]:
        call = f"{form_of(each)}, {each['dtype']} {each['op']}, {size_text(each['bytes'])}"
        lines.append(f"  {each['ratio']:.2f} {call}, by {each['algorithm']}")
    return lines


def main(paths: list[str]) -> int:
    results: list[Json] = []
    notes = []
    for path in paths:
        try:
            document = json.loads(Path(path).read_text())
        except (OSError, ValueError) as error:
            notes.append(f"cannot read {path}: {error}")
            continue
        results += [result for result in document["results"] if "op" in result and result["bytes"] > 0]
        if not document["complete"]:
            notes.append(f"INCOMPLETE: the run of {path} did not finish")
    sums = add_ratios(results)
    times = (f"{each['collective']} {size_text(each['bytes'])} {each['time_us']:,.1f}" for each in sums)
    print("A cell holds, for each size, the time by the byte over an f32 sum's. Those take, in µs:", ", ".join(times))
    for form in dict.fromkeys(map(form_of, results)):
        print("", *table_lines(form, [result for result in results if form_of(result) == form]), sep="\n")
    print("", *summary_lines(results), *(f"! {note}" for note in notes), sep="\n")
    return 0 if results and not notes and all("ratio" in result for result in results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
