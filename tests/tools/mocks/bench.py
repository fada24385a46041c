#!/usr/bin/env python3
"""A mock of `tutti` under scripts/compare, with a baseline whose times depend on its settings in a known way.

The peer takes 100 µs over its blocks, a quarter of that with NCCL_SYM_NOWIN_ENABLE, and 7 more with graph mixing.
Tutti takes 10. With 16 blocks the peer stalls in the 256 MiB all-reduce; with registration it is fastest but wrong.
"""

import itertools
import json
import os
import sys
from pathlib import Path

if sys.argv[1] != "bench":
    sys.exit()
options = dict(zip(sys.argv, sys.argv[1:]))
blocks = int(os.environ["NCCL_MAX_CTAS"])
wrong = "NCCL_LEGACY_CUDA_REGISTER" in os.environ
peer_us = 100 / blocks / (4 if "NCCL_SYM_NOWIN_ENABLE" in os.environ else 1)
peer_us += 7 * int(os.environ["NCCL_GRAPH_MIXING_SUPPORT"])
results = []
complete = True
for collective, buffers, size in itertools.product(*(options[name].split(",") for name in ("-c", "--buffers", "-s"))):
    if (collective, size, blocks) == ("all_reduce", "256M", 16):
        complete = False
        break
    case = {"collective": collective, "dtype": "f32", "buffers": buffers, "mode": options["--mode"]}
    peer = {"time_us": 0.1 if wrong else peer_us, "correct": not wrong}
    size_bytes = int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    results.append(case | {"bytes": size_bytes, "time_us": 10, "correct": "MOCK_WRONG" not in os.environ, "peer": peer})
setup = {"ranks": int(options["-n"]), "home": "mock", "sharing": "separate", "peer": {"version": "0", "settings": []}}
Path(options["--json"]).write_text(json.dumps(setup | {"complete": complete, "results": results}))
sys.exit(0 if complete else "tutti: rank 0 made no progress")
