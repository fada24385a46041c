"""Times all-reduces of CPU tensors through torch.distributed, on Tutti and on Gloo in turn. Run it under torchrun."""

import math
import os
import statistics
import time

import torch
import torch.distributed as dist

ROUNDS = 9


def seconds_a_call(group: dist.ProcessGroup, x: torch.Tensor) -> float:
    calls: int = max(3, min(200, (64 << 20) // x.nbytes))
    for _ in range(2):
        dist.all_reduce(x, group=group)
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(x, group=group)
    return (time.perf_counter() - began) / calls


def gloo_groups() -> list[dist.ProcessGroup]:
    """Gloo's own choices: its transport's devices, each with a connection, and its worker threads."""
    groups = [dist.new_group(backend="gloo")]
    for devices, threads in [(1, 1), (2, 4)]:
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_default_device() for _ in range(devices)]
        options._threads = threads
        store = dist.PrefixStore(f"gloo/{devices}/{threads}", dist.distributed_c10d._get_default_store())
        backend = dist.ProcessGroupGloo(store, dist.get_rank(), dist.get_world_size(), options)
        group = dist.ProcessGroup(store, dist.get_rank(), dist.get_world_size())
        group._set_default_backend(group.BackendType.GLOO)
        group._register_backend(torch.device("cpu"), group.BackendType.GLOO, backend)
        groups.append(group)
    return groups


def main() -> None:
    # Where cores are few, Gloo's threads keep preempting each other, and its short calls take six times as long.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    dist.init_process_group("tutti")
    groups = [dist.new_group(), *gloo_groups()]
    ratios = []
    for kib in (4**step for step in range(9)):
        x = torch.zeros(kib * 256)
        rounds = [[seconds_a_call(group, x) for group in groups] for _ in range(ROUNDS)]
        tutti, *gloo = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
        ratios.append(min(gloo) / tutti)
        if dist.get_rank() == 0:
            print(f"{kib:6} KiB: Tutti {tutti:9.1f} µs, Gloo at its best {min(gloo):9.1f} µs, {ratios[-1]:5.1f} times")
    if dist.get_rank() == 0:
        print(f"Geometric mean: {math.prod(ratios) ** (1 / len(ratios)):.1f} times")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
