#!/usr/bin/env python3
"""A mock of `tutti` under scripts/compare, with a baseline whose times depend on its settings in a known way.

The peer takes 100 µs over its blocks, a quarter of that with NCCL_SYM_NOWIN_ENABLE, and 7 more with graph mixing. With
16 blocks it stalls in the 256 MiB all-reduce. With registration it takes half the time on registered buffers, and on
plain ones it is fastest but wrong. Tutti takes 10, or 5 on registered buffers; twice as long with 4 blocks, a tenth
longer if misaligned, and half as long again for an average of i8.
"""

import itertools
import json
import os
import sys
from pathlib import Path

if sys.argv[1] != "bench":
    sys.exit()
options = {"--dtype": "f32", "--op": "sum", "--max-blocks": "0"} | dict(zip(sys.argv, sys.argv[1:]))
with Path(os.environ["MOCK_LOGS"], "runs.txt").open("a") as runs:
    print(*sys.argv, file=runs)
lists = {name: options[name].split(",") for name in ("-c", "--buffers", "--dtype", "--op", "-s")}
for name, everything in (("--dtype", ["i8", "f32"]), ("--op", ["sum", "avg"])):
    if lists[name] == ["all"]:
        lists[name] = everything
blocks = int(os.environ["NCCL_MAX_CTAS"]) if "--nccl" in options else 0
limit, misaligned = int(options["--max-blocks"]), "--misalign" in sys.argv


def peer_of(buffers: str) -> dict[str, object]:
    registers = os.environ["NCCL_LEGACY_CUDA_REGISTER"] == "1"
    if buffers == "registered" and not registers:
        return {}
    if buffers == "plain" and registers:
        return {"peer": {"time_us": 0.1, "correct": False}}
    time = 100 / blocks / (4 if "NCCL_SYM_NOWIN_ENABLE" in os.environ else 1) / (2 if registers else 1)
    return {"peer": {"time_us": time + 7 * int(os.environ["NCCL_GRAPH_MIXING_SUPPORT"]), "correct": True}}


results = []
complete = True
for collective, buffers, dtype, op, size in itertools.product(*lists.values()):
    if (collective, size, blocks) == ("all_reduce", "256M", 16):
        complete = False
        break
    case = {"collective": collective, "dtype": dtype, "op": op, "buffers": buffers, "mode": options["--mode"]}
    form = {"bytes": int(size[:-1]) << {"K": 10, "M": 20}[size[-1]], "max_blocks": limit, "misaligned": misaligned}
    time = (5.0 if buffers == "registered" else 10.0) * (2 if limit == 4 else 1)
    time *= (1.1 if misaligned else 1) * (1.5 if (dtype, op) == ("i8", "avg") else 1)
    figure = {"algorithm": "mock", "time_us": time, "correct": "MOCK_WRONG" not in os.environ}
    results.append(case | form | figure | (peer_of(buffers) if blocks else {}))
setup = {"ranks": int(options["-n"]), "home": "mock", "sharing": "separate", "peer": {"version": "0", "settings": []}}
Path(options["--json"]).write_text(json.dumps(setup | {"complete": complete, "results": results}))
sys.exit(0 if complete else "tutti: rank 0 made no progress")
