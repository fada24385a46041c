"""One rank of jobs whose buffers peers must reach in place, with only settings changed. See torch-run.

Each job has a communicator of its own, so that the counts which Tutti logs at its end are that job's alone.
"""

import argparse
import faulthandler
import os
import re
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_job import DEVICE, RANK, SIZE, join, on_tutti, shard_over, synchronize
from torch_training import STEPS, check_training, make_model, train

STEPS_BETWEEN_RELEASES = 3
EXAMPLE = "barrier_all_reduce"
EXAMPLE_COUNTS = (4, 16_384, 100_003, 262_144)  # It serves up to 1 MiB.
EXAMPLE_ROUNDS = 3
EXAMPLE_CALLS = EXAMPLE_ROUNDS * len(EXAMPLE_COUNTS)


def read_log() -> str:
    path = Path(os.environ["TUTTI_LOG_FILE"].replace("%p", str(os.getpid())))
    return path.read_text(errors="replace") if path.exists() else ""


def check_training_with_releases(model: torch.nn.Module, reference: list[torch.Tensor]) -> None:
    """Memory that goes back to CUDA soon comes again at the same address, where a peer's old mapping would be wrong."""
    released = []

    def release(step: int) -> None:
        if DEVICE.type == "cuda" and step % STEPS_BETWEEN_RELEASES == 0:
            synchronize()
            before = torch.cuda.memory_reserved()
            torch.cuda.empty_cache()
            released.append(before - torch.cuda.memory_reserved())

    check_training(model, reference, release)
    assert DEVICE.type == "cpu" or any(released[1:]), "empty_cache() gave nothing back once training was under way"


def check_example(group: dist.ProcessGroup) -> None:
    """A communicator reads the settings when it is made, which is at its group's first call."""
    os.environ["TUTTI_ALGORITHM"] = EXAMPLE
    known = len(read_log())
    for round_ in range(EXAMPLE_ROUNDS):
        for count in EXAMPLE_COUNTS:
            pattern = (torch.arange(count, device=DEVICE) % 251).float()
            values = pattern * (RANK + 1) + round_
            dist.all_reduce(values, group=group)
            expected = pattern * sum(range(SIZE + 1)) + round_ * SIZE
            assert torch.equal(values, expected), f"wrong sum of {count} in round {round_}"
    del os.environ["TUTTI_ALGORITHM"]
    served = len(re.findall(f"debug:.*{EXAMPLE}/", read_log()[known:]))
    assert DEVICE.type == "cpu" or served >= EXAMPLE_CALLS, f"{EXAMPLE} served {served} of {EXAMPLE_CALLS} calls"


def check_pool(group: dist.ProcessGroup, reference: list[torch.Tensor]) -> None:
    """DDP allocates its buckets once, if it is told that it need not learn the order of the gradients."""
    if DEVICE.type == "cpu":
        check_training(DistributedDataParallel(make_model(), process_group=group), reference)
        return
    dist.barrier(group)  # Makes the communicator.
    backend = group._get_backend(DEVICE)
    # PyTorch offers `backend.mem_allocator` only on GPUs with multicast.
    pool, model = torch.cuda.MemPool(), make_model()
    with torch.cuda.use_mem_pool(pool):
        wrapped = DistributedDataParallel(model, process_group=group, find_unused_parameters=True)
    backend.register_mem_pool(pool)
    check_training(wrapped, reference)
    synchronize()
    backend.deregister_mem_pool(pool)


def judge_counts(job: str, log_of_its_end: str) -> str:
    found = re.findall(r"peers reached ([\d,]+) buffers? in place, and ([\d,]+) (?:were|was) staged", log_of_its_end)
    assert len(found) == 1, f"{job}: the end of its communicator logged {len(found)} lines of counts, not one"
    in_place, staged = (int(number.replace(",", "")) for number in found[0])
    counts = f"{in_place} in place and {staged} staged"
    if job == "example":
        assert in_place >= EXAMPLE_CALLS and staged == 0, f"{job}: {counts} in {EXAMPLE_CALLS} calls"
    else:
        assert in_place >= STEPS and in_place > staged, f"{job}: {counts} in {STEPS} steps"
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memory", choices=("hook", "expandable", "pool"), help="what the settings are meant to give")
    memory = parser.parse_args().memory
    faulthandler.dump_traceback_later(float(os.environ["TEST_SECONDS"]) - 3)  # Shows where a stalled rank waits.
    assert DEVICE.type == "cpu" or on_tutti(), "the job runs on another NCCL"
    join()
    reference = train(make_model(), slice(0, SIZE))
    if DEVICE.type == "cuda":
        kinds = {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()}
        assert kinds == {memory == "expandable"}, "PYTORCH_CUDA_ALLOC_CONF gave the other kind of segments"

    jobs: dict[str, Callable[[dist.ProcessGroup], None]] = {
        "ddp": lambda group: check_training_with_releases(
            DistributedDataParallel(make_model(), process_group=group), reference
        ),
        "fsdp": lambda group: check_training_with_releases(shard_over(group, make_model()), reference),
    }
    if memory == "hook":
        jobs["example"] = check_example
    if memory == "pool":
        jobs = {"pool": lambda group: check_pool(group, reference)}
    groups = {name: dist.new_group() for name in jobs}
    for name, job in jobs.items():
        job(groups[name])
        synchronize()
        print(f"{name} gave right results", flush=True)

    # No sooner: PyTorch's hook would offer new segments to a communicator that has ended.
    failures = 0
    for name, group in groups.items():
        if DEVICE.type == "cpu":
            print(f"PASSED: {name}", flush=True)
            continue
        known = len(read_log())
        dist.destroy_process_group(group)
        try:
            print(f"PASSED: {name} {judge_counts(name, read_log()[known:])}", flush=True)
        except AssertionError as error:
            print(f"error: {error}", flush=True)
            failures += 1
    dist.destroy_process_group()
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
