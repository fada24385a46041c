"""What the PyTorch scripts of this folder share. Each runs as one rank, under torchrun, and imports nothing of Tutti
to find the back end."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])
ON_GPU = os.environ.get("TEST_HOME") == "gpu"
DEVICE = (
    torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()) if ON_GPU else torch.device("cpu")
)


def main(*checks, eager=False):
    """Prints a line for each check that has passed on every rank."""
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    dist.init_process_group("tutti", timeout=timedelta(seconds=60), device_id=DEVICE if eager and ON_GPU else None)
    for check in checks:
        check()
        dist.barrier()
        if RANK == 0:
            print(f"ok {check.__name__}", flush=True)
    dist.destroy_process_group()
