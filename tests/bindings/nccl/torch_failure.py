"""A PyTorch job that goes wrong. Each surviving rank must end with an exception that names the cause."""

import argparse
import os
import signal
import time

import torch
import torch.distributed as dist
from torch_job import DEVICE, RANK, SIZE, join, synchronize


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=("sizes", "lost"))
    fault = parser.parse_args().fault
    join()
    dist.all_reduce(torch.ones(409_600, device=DEVICE))
    synchronize()
    store = dist.distributed_c10d._get_default_store()
    store.set(f"rank {RANK} is idle", "")

    last = RANK == SIZE - 1
    if fault == "lost" and last:
        store.wait([f"rank {rank} is idle" for rank in range(SIZE)])
        time.sleep(0.5)  # By then the others wait inside the call.
        os.kill(os.getpid(), signal.SIGKILL)
    values = torch.ones(409_598 if fault == "sizes" and last else 409_600, device=DEVICE)
    dist.all_reduce(values)
    synchronize()
    # PyTorch's watchdog raises the error within its polling interval; failing that, the next call does.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    finally:
        # PyTorch's watchdog is raising the error too, and crashes if the interpreter shuts down under it.
        time.sleep(1)
