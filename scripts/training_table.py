#!/usr/bin/env python3
"""Usage: scripts/training_table.py RESULTS.json...

Makes the table of `scripts/compare training` from the files of tests/bindings/nccl/torch_added_time.py: the time that
communication adds to a step with Tutti, beside the least that it adds at any setting of NCCL.
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def trains_alike(ours: Json, theirs: Json) -> bool:
    """Sums in another order move the loss a little. Lost gradients move it as much as no communication does."""
    return abs(ours["loss"] - theirs["loss"]) <= 0.1 * abs(theirs["silent_loss"] - theirs["loss"])


def added_text(result: Json) -> str:
    low, _, high = statistics.quantiles(result["rounds_ms"], n=4)
    step = f"{result['step_ms']:.1f}, enqueued in {result['enqueue_ms']:.1f}"
    return f"{result['added_ms']:.2f} ({low:.2f} to {high:.2f}) of {step}"


def row_of(kind: str, ours: Json, theirs: list[Json]) -> str:
    best = min(theirs, key=lambda result: result["added_ms"])
    share = f"{ours['added_ms'] / best['added_ms']:.2f}" if best["added_ms"] > 0 else "NCCL adds none"
    others = ", ".join(f"{result['added_ms']:.2f} [{result['setting']}]" for result in theirs if result is not best)
    return f"| {kind} | {added_text(ours)} | {added_text(best)} [{best['setting']}] | {share} | {others or '-'} |"


def main(paths: list[str]) -> int:
    documents, notes = [], []
    for path in paths:
        try:
            documents.append(json.loads(Path(path).read_text()))
        except (OSError, ValueError) as error:
            notes.append(f"cannot read {path}: {error}")
    if documents:
        print("{ranks} processes on {home}; {model}".format(**documents[0]))
        print("Milliseconds that communication adds: the median (the quartiles) of the whole step")
        print("| Step | Tutti | NCCL at its best | Tutti's over NCCL's | NCCL's other settings |")
        print("|---|---|---|---|---|")
    for kind in dict.fromkeys(result["kind"] for document in documents for result in document["results"]):
        found: dict[str, list[Json]] = {"tutti": [], "nccl": []}
        for document in documents:
            found[document["library"]] += [result for result in document["results"] if result["kind"] == kind]
        if not all(found.values()):
            notes.append(f"{kind}: no figure of {' or '.join(name for name in found if not found[name])}")
            continue
        ours = found["tutti"][0]
        print(row_of(kind, ours, found["nccl"]))
        for theirs in found["nccl"]:
            if not trains_alike(ours, theirs):
                losses = f"{ours['loss']:.6f} with Tutti, but {theirs['loss']:.6f} with NCCL [{theirs['setting']}]"
                notes.append(f"{kind}: WRONG: the last loss is {losses}")
    for note in notes:
        print("!", note)
    return 1 if notes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
