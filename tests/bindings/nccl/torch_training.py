"""One rank of jobs whose collectives must leave room on a shared GPU, for each other and for compute. See torch-run."""

import faulthandler
import os
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch_job import DEVICE, RANK, SIZE, join, on_tutti, synchronize, train_step

# CPUs only check this script, so they get a small job.
WIDTH, TOKENS, STEPS = (1024, 256, 30) if DEVICE.type == "cuda" else (32, 8, 3)
ELEMENTS, SIDE, ROUNDS = (128 << 20, 4096, 100) if DEVICE.type == "cuda" else (4096, 64, 3)
AfterStep = Callable[[int], None] | None


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.LayerNorm(WIDTH),
            torch.nn.Linear(WIDTH, 4 * WIDTH),
            torch.nn.GELU(),
            torch.nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x)


def make_model() -> torch.nn.Sequential:
    """The same weights on every call and rank."""
    torch.manual_seed(0)
    with DEVICE:
        return torch.nn.Sequential(*(Block() for _ in range(4)))


def weights_of(model: torch.nn.Module) -> list[torch.Tensor]:
    return [(each.full_tensor() if isinstance(each, DTensor) else each).detach() for each in model.parameters()]


def train(model: torch.nn.Module, ranks: slice, after_step: AfterStep = None) -> list[torch.Tensor]:
    """Trains on the samples of `ranks`, and gives the weights."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator(DEVICE).manual_seed(1)
    for step in range(STEPS):
        x, y = torch.randn(2, SIZE, TOKENS, WIDTH, generator=generator, device=DEVICE)
        train_step(model, optimizer, x[ranks], y[ranks])
        if after_step:
            after_step(step)
    return weights_of(model)


def sharded(shape: tuple[int, ...]) -> torch.nn.Module:
    """Each dimension has a communicator, and all-gather, reduce-scatter and all-reduce have a stream each."""
    mesh = init_device_mesh(DEVICE.type, shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
    model = make_model()
    for part in [*model, model]:
        fully_shard(part, mesh=mesh)
    return model


def check_training(model: torch.nn.Module, reference: list[torch.Tensor], after_step: AfterStep = None) -> None:
    trained = train(model, slice(RANK, RANK + 1), after_step)
    # Against what training changed: the weights themselves move too little to show a lost gradient.
    for index, (ours, right, first) in enumerate(zip(trained, reference, weights_of(make_model()), strict=True)):
        error = float((ours - right).norm() / (right - first).norm())
        assert error < 0.01, f"parameter {index} is off by {error:.3g} of its change"


def check_overlap() -> None:
    """Whole numbers whose sums stay within 256, so that bf16 holds them exactly."""
    torch.manual_seed(2)
    pattern = torch.randint(8, (ELEMENTS,), device=DEVICE, dtype=torch.int8).bfloat16()
    factor = torch.randint(-1, 2, (SIDE, SIDE), device=DEVICE).bfloat16()
    product = factor @ factor
    for round_ in range(ROUNDS):
        gradient = pattern + (RANK + round_ % 7)
        dist.barrier()
        synchronize()
        work = dist.all_reduce(gradient, async_op=True)
        products = [factor @ factor for _ in range(6)]
        work.wait()
        expected = pattern * SIZE + (sum(range(SIZE)) + round_ % 7 * SIZE)
        assert torch.equal(gradient, expected), f"wrong sum in round {round_}"
        assert all(torch.equal(each, product) for each in products), f"wrong product in round {round_}"


def main() -> None:
    faulthandler.dump_traceback_later(float(os.environ["TEST_SECONDS"]) - 3)  # Shows where a stalled rank waits.
    assert not [name for name in os.environ if name.startswith(("TUTTI_", "NCCL_"))], "the job must have no settings"
    assert DEVICE.type == "cpu" or on_tutti(), "the job runs on another NCCL"
    join(eager=True)
    reference = train(make_model(), slice(0, SIZE))
    jobs: dict[str, Callable[[], None]] = {
        "ddp": lambda: check_training(DistributedDataParallel(make_model()), reference),
        "fsdp": lambda: check_training(sharded((SIZE,)), reference),
        "fsdp-2d": lambda: check_training(sharded((2, SIZE // 2)), reference),
        "overlap": check_overlap,
    }
    for name, job in jobs.items():
        start = time.monotonic()
        job()
        print(f"PASSED: {name} {time.monotonic() - start:.1f} s", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
