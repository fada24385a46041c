"""Sums an array over all ranks. Run it with: tutti run -n 3 python all_reduce.py"""

import numpy as np
import tutti

with tutti.Communicator.from_env() as comm:
    x = np.array([1.0, 2.0, 3.0])
    comm.all_reduce(x)
    print(f"rank {comm.rank} of {comm.size}: {x}, by {comm.last_call().algorithm}")
