"""Times a DDP step: 8 f32 layers of 1,024 x 1,024 with tanh, SGD, 128 samples a rank. Prints `STEP_MS <median>`."""

import argparse
import contextlib
import statistics
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_job import DEVICE, RANK, join, on_tutti, synchronize, tanh_layers, train_step

STEPS = 20


def report_step(group: dist.ProcessGroup | None, label: str, communicates: bool = True) -> None:
    model = DistributedDataParallel(tanh_layers(8, 1024), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(RANK + 1)
    x, y = torch.randn(2, 128, 1024).to(DEVICE)

    def milliseconds() -> float:
        start = time.perf_counter()
        with contextlib.nullcontext() if communicates else model.no_sync():
            for _ in range(STEPS):
                train_step(model, optimizer, x, y)
        synchronize()
        return (time.perf_counter() - start) * 1000 / STEPS

    for _ in range(5):  # Connects, lets DDP rebuild its buckets, and lets the GPU's clock rise.
        milliseconds()
    timings = sorted(milliseconds() for _ in range(11))
    if RANK == 0:
        word = "STEP_MS" if communicates else "FLOOR_MS"
        print(f"{word} {statistics.median(timings):.2f} ({timings[0]:.2f} to {timings[-1]:.2f}) {label}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("tutti", "nccl", "back-end"), help="what LD_PRELOAD is meant to give")
    library = parser.parse_args().library
    assert on_tutti() == (library == "tutti"), f"LD_PRELOAD does not give {library}"
    join()
    report_step(None, f"{library}, defaults")
    if library == "tutti":
        report_step(None, "with no all-reduce", communicates=False)
    if library == "nccl" and DEVICE.type == "cuda":  # Its defaults are far from its best on a shared GPU.
        for blocks in (8, 16, 128 // dist.get_world_size()):
            options = dist.ProcessGroupNCCL.Options()
            options.config.min_ctas = options.config.max_ctas = blocks
            report_step(dist.new_group(pg_options=options), f"nccl, {blocks} CTAs")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
