import functools

import numpy as np
import pytest
import tutti
from numpy.testing import assert_allclose, assert_array_equal
from ranks import build_module, on_threads

OPS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
TYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 bool complex64 complex128".split()


def inputs(seed, size, shape, dtype):
    """Every rank's input. The values are small integers, so that each type reduces them exactly."""
    values = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 4, (2, size, *shape))
    return (values[0] + 1j * values[1] if dtype.startswith("complex") else values[0]).astype(dtype)


def in_each_way(comm, name, *arguments, way, **keywords):
    if way == 0:
        return getattr(comm, name)(*arguments, **keywords)
    if way == 1:
        return getattr(comm.start, name)(*arguments, **keywords).wait()
    with comm.group() as group:
        group.barrier()
        return getattr(group, name)(*arguments, **keywords)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_seeded_calls_agree_with_numpy(size):
    def body(comm):
        rank = comm.rank
        for seed in range(42):
            random = np.random.default_rng(seed)
            dtype, root = TYPES[seed % len(TYPES)], int(random.integers(size))
            rows, width = int(random.choice([0, 1, 3, 700])), int(random.integers(1, 4))
            names = ["sum"] if "complex" in dtype else list(OPS)[: 4 if "float" in dtype else 7]
            op = str(random.choice(names))
            call = functools.partial(in_each_way, comm, way=seed // len(TYPES))
            every = inputs(seed, size, (size * rows, width), dtype)
            own, reduced = every[rank], functools.reduce(OPS[op], every)
            block = slice(rank * rows, (rank + 1) * rows)

            copy = own.copy()
            assert call("all_reduce", copy, op=op) is copy
            assert_array_equal(copy, reduced, strict=True)
            assert_array_equal(call("all_reduce", own, np.empty_like(own), op=op), reduced)
            assert_array_equal(call("reduce_scatter", own, op=op), reduced[block], strict=True)
            assert_array_equal(call("all_gather", own), np.concatenate(every), strict=True)
            assert_array_equal(call("broadcast", own.copy(), root=root), every[root])
            assert_array_equal(call("scatter", own, root=root), every[root][block], strict=True)
            assert_array_equal(call("all_to_all", own.copy()), np.concatenate(every[:, block]))
            for result, expected in [
                (call("reduce", own.copy(), root=root, op=op), reduced),
                (call("gather", own, root=root), np.concatenate(every)),
            ]:
                assert result is None if rank != root else np.array_equal(result, expected)
            assert_array_equal(own, inputs(seed, size, (size * rows, width), dtype)[rank])

    on_threads(size, body)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_uneven_calls_put_each_block_at_its_offset(dtype):
    sent = np.array([[2, 0, 5], [1, 3, 0], [4, 4, 1]])
    every = inputs(1, 3, (20,), dtype)

    def body(comm):
        rank, own = comm.rank, every[comm.rank]
        counts, offsets = [3, 0, 4], [10, 0, 2]
        block = slice(offsets[rank], offsets[rank] + counts[rank])
        assert_array_equal(comm.reduce_scatter_v(own, counts=counts, offsets=offsets), every.sum(0)[block])

        assert_array_equal(comm.all_gather_v(own[: counts[rank]], counts=counts), [*every[0, :3], *every[2, :4]])
        out = comm.all_gather_v(own[: counts[rank]], np.full(14, -1, dtype), counts=counts, offsets=offsets)
        assert_array_equal(out, [-1, -1, *every[2, :4], -1, -1, -1, -1, *every[0, :3], -1])

        firsts = sent.cumsum(1) - sent
        expected = np.concatenate([every[r, firsts[r, rank] :][: sent[r, rank]] for r in range(3)])
        assert_array_equal(comm.all_to_all_v(own, send_counts=sent[rank], recv_counts=sent[:, rank]), expected)
        if dtype == "float32":
            out, counts, offsets = np.zeros(20, dtype), np.zeros(3, np.int64), np.zeros(3, np.uint64)
            comm.all_to_all_v_dynamic(own, out, send_counts=sent[rank], recv_counts=counts, recv_offsets=offsets)
            assert_array_equal(out[: counts.sum()], expected)
            assert_array_equal([counts, offsets], [sent[:, rank], sent[:, rank].cumsum() - sent[:, rank]])

    on_threads(3, body)


def test_an_average_and_a_prescaled_sum():
    def body(comm):
        assert_array_equal(comm.all_reduce(np.full(3, comm.rank + 1j), op="avg"), [0.5 + 1j] * 3)
        for dtype in ("float16", "float64", "int32"):
            assert comm.all_reduce(np.ones(1, dtype), prescale=comm.rank + 2) == 5
            assert comm.all_reduce(np.ones(1, dtype), prescale=np.array(3, dtype)) == 6

    on_threads(2, body)


def test_hints_reach_the_library_and_explain_agrees():
    def body(comm):
        x = np.ones(100, np.float32)
        comm.all_reduce(x)
        [chosen] = [bid.algorithm for bid in comm.explain("all_reduce", 100, x.dtype) if bid.chosen]
        assert comm.last_call().algorithm == chosen and not chosen.startswith("tree/")
        with comm.hints(algorithm="tree"):
            comm.all_reduce(x)
            assert comm.last_call().algorithm.startswith("tree/")
            comm.all_to_all(x)  # It has none, and is only preferred.
            comm.all_reduce(x, algorithm="ring")
            assert comm.last_call().algorithm.startswith("ring/")
            with pytest.raises(tutti.UnsupportedError):
                comm.all_to_all(x, algorithm="tree")
        comm.all_reduce(x)
        assert comm.last_call().algorithm == chosen
        declined = {bid.algorithm for bid in comm.explain("all_reduce", 100, reproducible=True) if bid.declined}
        assert declined > {bid.algorithm for bid in comm.explain("all_reduce", 100) if bid.declined}

    on_threads(4, body)


def test_explain_prices_machines_that_are_not_there():
    def best(ranks):
        return tutti.explain("all_reduce", 1024, np.float32, ranks=ranks, ranks_per_machine=8, gpus_per_machine=8)[0]

    assert best(64).chosen and best(8).microseconds < best(64).microseconds


def test_a_module_defines_a_collective_with_operands_and_parameters(tmp_path):
    every = np.random.default_rng(0).normal(size=(3, 4, 16)).astype(np.float32)

    def body(comm):
        residual, weight = np.ones((4, 16), np.float32), np.linspace(1, 2, 16, dtype=np.float32)
        out = comm.call(
            "all_reduce_rmsnorm", every[comm.rank].copy(), operands=[residual, weight], params={"hidden": 16}
        )
        total = every.sum(0) + 1
        assert_allclose(residual, total, atol=1e-5)
        assert_allclose(out, total / np.sqrt((total**2).mean(1, keepdims=True) + 1e-6) * weight, atol=1e-5)
        with pytest.raises(tutti.InvalidArgumentError, match="no collective 'scan'.*all_reduce_rmsnorm"):
            comm.call("scan", out)

    on_threads(3, body, modules=[build_module("fused_rmsnorm", tmp_path)])


def test_a_window_and_a_registration_end_before_or_with_their_communicator():
    def body(comm):
        x = np.from_dlpack(tutti.allocate((2, 500), np.int32))
        x[:] = comm.rank
        with comm.window(x) as window, comm.register(x):
            assert_array_equal(comm.all_reduce(x[0], x[1], window=window, algorithm="direct/zero_copy"), [3] * 500)
        with pytest.raises(tutti.InvalidArgumentError, match="window is closed"):
            comm.all_reduce(x, window=window)
        window, registration = comm.window(x), comm.register(x)
        comm.barrier()
        comm.close()
        window.close()
        registration.close()
        assert x[1, 0] == 3

    on_threads(3, body)
