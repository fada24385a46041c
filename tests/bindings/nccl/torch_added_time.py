"""One rank of `scripts/compare training`: times DDP and FSDP steps of a small transformer, with and without their
communication, in turns. Rank 0 writes the results as JSON.
"""

import argparse
import faulthandler
import json
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel
from torch_job import DEVICE, RANK, SIZE, join, on_tutti, shard_over, synchronize

# CPUs only check this script, so they get a small job.
WIDTH, SEQUENCES, LENGTH, STEPS, ROUNDS = (1024, 8, 256, 6, 21) if DEVICE.type == "cuda" else (64, 2, 8, 2, 3)
LAYERS = 4
# PyTorch may take longer to enqueue a short FSDP step than the GPU to run it, so a long one is timed too.
STEP_KINDS = (("DDP", SEQUENCES), ("FSDP", SEQUENCES), ("FSDP", 3 * SEQUENCES))
STALL_SECONDS = 30


def make_transformer() -> torch.nn.Sequential:
    """The same weights on every call and rank."""
    torch.manual_seed(0)
    shape = {"d_model": WIDTH, "nhead": WIDTH // 64, "dim_feedforward": 4 * WIDTH, "dropout": 0.0}
    layers = (
        torch.nn.TransformerEncoderLayer(**shape, activation="gelu", batch_first=True, norm_first=True, device=DEVICE)
        for _ in range(LAYERS)
    )
    return torch.nn.Sequential(*layers)


class NoCollective:
    """Takes the place of one layer's all-gather or reduce-scatter in FSDP, and keeps its buffers from step to step.

    Fresh buffers would hold garbage, and a GPU's clock depends on the values that it multiplies. So the weights are
    gathered once, and the reduced gradients stay zero.
    """

    def __init__(self, gathers: bool) -> None:
        self.must_gather = gathers
        self.buffers: dict[int, torch.Tensor] = {}

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        count = math.prod(size)
        if count not in self.buffers:
            self.buffers[count] = torch.zeros(count, dtype=dtype, device=device)
        return self.buffers[count]

    def __call__(self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: Any, **_: Any) -> None:
        if self.must_gather:
            dist.all_gather_into_tensor(output_tensor, input_tensor, group=group)
            self.must_gather = False


def ddp(group: dist.ProcessGroup, communicates: bool) -> torch.nn.Module:
    model = DistributedDataParallel(make_transformer(), process_group=group, gradient_as_bucket_view=True)
    if not communicates:
        model.register_comm_hook(None, noop_hook)  # Unlike no_sync(), it leaves the copies into the buckets.
    return model


def fsdp(group: dist.ProcessGroup, communicates: bool) -> torch.nn.Module:
    model = shard_over(group, make_transformer())
    if not communicates:
        for layer in model:
            layer.set_custom_all_gather(NoCollective(gathers=True))
            layer.set_custom_reduce_scatter(NoCollective(gathers=False))
    return model


class Trainer:
    """Trains one model on one batch a rank, and keeps the milliseconds a step of each timing."""

    def __init__(self, model: torch.nn.Module, group: dist.ProcessGroup, sequences: int) -> None:
        self.model, self.group = model, group
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        generator = torch.Generator(DEVICE).manual_seed(RANK + 1)
        self.x, self.y = torch.randn(2, sequences, LENGTH, WIDTH, generator=generator, device=DEVICE)
        self.times: list[float] = []
        self.enqueue_times: list[float] = []
        self.loss = 0.0
        self.run(3)  # Connects, fills the allocator's cache, and lets DDP rebuild its buckets.

    def slowest(self, value: float) -> float:
        """Also a barrier. The default group is left unused: without a cap, NCCL stalls on a shared GPU."""
        values = torch.tensor([value], device=DEVICE)
        dist.all_reduce(values, dist.ReduceOp.MAX, group=self.group)
        return float(values)

    def run(self, steps: int) -> tuple[float, float]:
        """Gives the milliseconds a step until the GPU had ended, and until the CPU had enqueued all."""
        faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
        synchronize()
        self.slowest(0.0)
        start = time.perf_counter()
        for _ in range(steps):
            self.optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(self.model(self.x), self.y)
            loss.backward()
            self.optimizer.step()
        enqueued = time.perf_counter()
        synchronize()
        ended = time.perf_counter()
        self.loss = float(loss.detach())
        return self.slowest((ended - start) * 1000 / steps), self.slowest((enqueued - start) * 1000 / steps)


def measure(kind: str, sequences: int, group: dist.ProcessGroup) -> dict[str, Any]:
    wrap = {"DDP": ddp, "FSDP": fsdp}[kind]
    silent = Trainer(wrap(group, communicates=False), group, sequences)
    real = Trainer(wrap(group, communicates=True), group, sequences)
    for _ in range(ROUNDS):
        for trainer in (silent, real):
            whole, enqueueing = trainer.run(STEPS)
            trainer.times.append(whole)
            trainer.enqueue_times.append(enqueueing)
    # Round by round, since the GPU's clock drifts by more than communication takes.
    added = [whole - rest for whole, rest in zip(real.times, silent.times, strict=True)]
    return {
        "kind": f"{kind}, {sequences * LENGTH} tokens",
        "step_ms": statistics.median(real.times),
        "enqueue_ms": statistics.median(real.enqueue_times),
        "added_ms": statistics.median(added),
        "rounds_ms": added,
        "loss": real.loss,
        "silent_loss": silent.loss,
    }


def make_group(setting: str) -> dist.ProcessGroup:
    blocks = setting.partition("+")[0]
    if DEVICE.type == "cpu" or not blocks.isdigit():
        return dist.new_group()
    options = dist.ProcessGroupNCCL.Options()
    options.config.min_ctas = options.config.max_ctas = int(blocks)
    return dist.new_group(pg_options=options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("tutti", "nccl"), help="the one that LD_PRELOAD is meant to give")
    parser.add_argument("results", type=Path)
    parser.add_argument("setting", help="a name; one that starts with a number gets that many blocks a rank")
    options = parser.parse_args()
    assert DEVICE.type == "cpu" or on_tutti() == (options.library == "tutti"), f"LD_PRELOAD is not {options.library}"
    torch.set_float32_matmul_precision("high")
    join()
    group = make_group(options.setting)
    home = torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else "CPUs"
    model = f"{LAYERS} layers of width {WIDTH} in f32"
    results = []
    for kind, sequences in STEP_KINDS:
        results.append({"setting": options.setting, **measure(kind, sequences, group)})
        if RANK == 0:  # After each, in case the next stalls.
            document = {"library": options.library, "ranks": SIZE, "home": home, "model": model, "results": results}
            options.results.write_text(json.dumps(document, indent=1))
    dist.destroy_process_group()
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
