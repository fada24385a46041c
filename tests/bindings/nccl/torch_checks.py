"""Collectives, DDP and FSDP of an unmodified PyTorch, each against a result that is worked out without them."""

import argparse
import os
import sys
import traceback
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch_job import BACKEND, DEVICE, RANK, SIZE, join, on_tutti, synchronize, tanh_layers, train_step

COUNTS = (1, 1000, 3_000_001)
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def data(rank: int, count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Small whole numbers, whose sums are exact in every type."""
    return ((torch.arange(count, device=DEVICE) * (2 * rank + 1) + rank) % 13).to(dtype)


def of_all(count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.stack([data(rank, count, dtype) for rank in range(SIZE)])


def same(got: torch.Tensor, expected: torch.Tensor) -> None:
    assert_close(got, expected.to(got.dtype), rtol=0, atol=0)


def all_reduce() -> None:
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8):
        for count in COUNTS:
            values = data(RANK, count, dtype)
            dist.all_reduce(values)
            same(values, of_all(count).sum(0))
    everyone, op = of_all(1000), dist.ReduceOp
    for reduction, expected in ((op.MAX, everyone.amax(0)), (op.MIN, everyone.amin(0)), (op.PRODUCT, everyone.prod(0))):
        values = data(RANK, 1000)
        dist.all_reduce(values, reduction, async_op=True).wait()
        same(values, expected)


def averages_and_premultiplied_sums() -> None:
    halves = (dist._make_nccl_premul_sum(factor) for factor in (0.5, torch.full((1,), 0.5, device=DEVICE)))
    for reduction, factor in ((dist.ReduceOp.AVG, 1 / SIZE), *((half, 0.5) for half in halves)):
        values = data(RANK, 1000)
        dist.all_reduce(values, reduction)
        assert_close(values, of_all(1000).sum(0) * factor)


def broadcast_and_reduce() -> None:
    for count in COUNTS:
        values, summed = data(RANK, count), data(RANK, count)
        dist.broadcast(values, SIZE - 1)
        dist.reduce(summed, 1)
        same(values, data(SIZE - 1, count))
        if RANK == 1:
            same(summed, of_all(count).sum(0))


def all_gather() -> None:
    for count in COUNTS:
        flat, pieces = data(0, SIZE * count), [data(0, count) for _ in range(SIZE)]
        dist.all_gather_into_tensor(flat, data(RANK, count))
        dist.all_gather(pieces, data(RANK, count))
        same(flat, of_all(count).flatten())
        same(torch.stack(pieces), of_all(count))


def reduce_scatter() -> None:
    for count in COUNTS:
        mine = data(0, count)
        dist.reduce_scatter_tensor(mine, data(RANK, SIZE * count))
        same(mine, of_all(SIZE * count).sum(0).view(SIZE, count)[RANK])


def all_to_all_single() -> None:
    def block(sender: int, receiver: int, uneven: bool) -> torch.Tensor:
        return data(SIZE * sender + receiver, (2 * sender + receiver) % 3 * 400_003 if uneven else 1000)

    for uneven in (False, True):
        sent = [block(RANK, peer, uneven) for peer in range(SIZE)]
        expected = [block(peer, RANK, uneven) for peer in range(SIZE)]
        splits = [[len(part) for part in parts] if uneven else None for parts in (expected, sent)]
        got = torch.full_like(torch.cat(expected), -1)
        dist.all_to_all_single(got, torch.cat(sent), *splits)
        same(got, torch.cat(expected))


def batch_isend_irecv() -> None:
    got = [torch.full((count,), -1.0, device=DEVICE) for count in COUNTS]
    transfers = [dist.P2POp(dist.isend, data(RANK, count), NEXT) for count in COUNTS]
    transfers += [dist.P2POp(dist.irecv, buffer, PREVIOUS) for buffer in got]
    for request in dist.batch_isend_irecv(transfers):
        request.wait()
    for buffer in got:
        same(buffer, data(PREVIOUS, len(buffer)))


def barrier() -> None:
    store = dist.distributed_c10d._get_default_store()
    store.add("before the barrier", 1)
    dist.barrier()
    assert store.add("before the barrier", 0) == SIZE


def new_group() -> None:
    for members in ([0, SIZE - 1], list(range(1, SIZE))):
        group = dist.new_group(members)
        if RANK in members:
            values = data(RANK, 1000)
            dist.all_reduce(values, group=group)
            same(values, of_all(1000)[members].sum(0))
            synchronize()


def matches_one_process(wrap: Callable[[torch.nn.Sequential], torch.nn.Module]) -> None:
    """Trains on a share of each batch, and a plain copy on all of it. Both must then compute the same function."""
    alone, shared = tanh_layers(3, 256), wrap(tanh_layers(3, 256))
    batches = torch.randn(5, 2, 16 * SIZE, 256).to(DEVICE)
    probe = batches[0, 0]
    with torch.no_grad():
        untrained = alone(probe)
    for model, rows in ((alone, slice(None)), (shared, slice(16 * RANK, 16 * RANK + 16))):
        optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
        for x, y in batches:
            train_step(model, optimizer, x[rows], y[rows])
    with torch.no_grad():
        assert (alone(probe) - untrained).abs().max() > 1e-2, "training must move the outputs beyond the tolerance"
        assert_close(shared(probe), alone(probe), rtol=0, atol=1e-5)


def ddp() -> None:
    matches_one_process(lambda model: DistributedDataParallel(model, bucket_cap_mb=0.25))


def fsdp1() -> None:
    matches_one_process(lambda model: FullyShardedDataParallel(model, device_id=DEVICE))


def fsdp2() -> None:
    def shard(model: torch.nn.Sequential) -> torch.nn.Module:
        mesh = init_device_mesh(DEVICE.type, (SIZE,))
        for part in (*list(model)[::2], model):
            fully_shard(part, mesh=mesh)
        return model

    matches_one_process(shard)


def tutti_is_what_runs() -> None:
    assert on_tutti(), "put Tutti's libnccl.so.2 in LD_PRELOAD"


def segments_were_expandable() -> None:
    segments = torch.cuda.memory_snapshot()
    assert segments and all(segment["is_expandable"] for segment in segments)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eager", action="store_true", help="bind the process group to its device")
    join(parser.parse_args().eager)
    checks = [all_reduce, broadcast_and_reduce, all_gather, reduce_scatter, all_to_all_single, batch_isend_irecv]
    checks += [barrier, new_group, ddp, fsdp2]
    if BACKEND == "nccl":
        checks = [tutti_is_what_runs, *checks, fsdp1, averages_and_premultiplied_sums]
    if "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
        checks.append(segments_were_expandable)

    failures = 0
    for check in checks:
        try:
            check()
            synchronize()
            print(f"PASSED: {check.__name__}", flush=True)
        except (AssertionError, RuntimeError, TypeError, ValueError):
            traceback.print_exc()
            print(f"FAILED: {check.__name__} on rank {RANK}", flush=True)
            failures += 1
    dist.destroy_process_group()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
