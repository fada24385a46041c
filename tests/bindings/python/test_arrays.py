import array
import re

import numpy as np
import pytest
import tutti
from numpy.testing import assert_array_equal
from ranks import on_threads


@pytest.fixture(scope="module")
def alone():
    with tutti.Communicator.from_env(device="cpu") as comm:
        yield comm


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class OnAnotherDevice(OnlyDLPack):
    def __dlpack_device__(self):
        return (10, 0)


def read_only(array):
    array.flags.writeable = False
    return array


def test_any_array_is_written_where_it_lies(tmp_path):
    def body(comm):
        mapped = np.memmap(tmp_path / str(comm.rank), np.float32, "w+", shape=4)
        misaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
        for memory in (mapped, misaligned, np.zeros((1, 4, 1), np.float32).T, np.zeros((), np.float32)):
            for wrap in (
                (lambda same: same, memoryview) if memory is misaligned else (OnlyDLPack, OldDLPack, lambda same: same)
            ):
                memory[...] = 1 + comm.rank
                comm.all_reduce(wrap(memory))
                assert (memory == 3).all()
        assert comm.all_reduce(array.array("d", [1.5])).tolist() == [3]
        assert comm.broadcast(b"text" if comm.rank == 0 else None, bytearray(4)) == b"text"
        assert_array_equal(comm.all_gather(read_only(np.full(1, comm.rank))), [0, 1])
        assert_array_equal(comm.all_gather(np.float32(comm.rank)), [0, 1])

    on_threads(2, body)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_numpy_has_narrow_floats_through_ml_dtypes(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)

    def body(comm):
        x = np.array([0.5, -1.5, comm.rank], dtype)
        assert comm.all_reduce(x).tolist() == [1, -3, 1]
        if name == "bfloat16":
            assert comm.all_reduce(np.ones(1, dtype), prescale=0.3)[0] == dtype(0.3) * 2

    on_threads(2, body)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (np.ones(8)[::2], "strided or transposed"),
        (np.ones(8)[::-1], "strided or transposed"),
        (np.ones((2, 3)).T, "strided or transposed"),
        (np.zeros(3, "i1,f4")["f1"], "strided or transposed"),
        (OnlyDLPack(np.ones(8)[::2]), "strided or transposed"),
        (read_only(np.ones(2)), "read-only"),
        (OnlyDLPack(read_only(np.ones(2))), "read-only"),
        (OldDLPack(read_only(np.ones(2))), "cannot lend its memory"),
        (b"bytes", "read-only"),
        (np.float32(1), "read-only"),
        (np.ones(2, ">f4"), "byte order"),
        (np.array(["text"]), "no numbers"),
        (np.array([None]), "no numbers"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (OnAnotherDevice(np.ones(2)), "device 10"),
        ([1.0, 2.0], "a list, cannot lend its memory"),
        (None, "lacks an array on rank 0"),
    ],
)
def test_what_cannot_be_written_in_place_is_refused_with_the_reason(alone, given, reason):
    with pytest.raises(tutti.InvalidArgumentError, match=reason):
        alone.all_reduce(given)
    alone.barrier()


def test_arrays_that_do_not_fit_the_call_are_refused_before_anything_is_sent():
    x = np.ones(4, np.float32)
    counts = np.ones(2, np.int64)

    def body(comm):
        for reason, call in {
            "holds f32 and `out` f64": lambda: comm.all_reduce(x, np.ones(4)),
            "`out` has 3 elements": lambda: comm.all_reduce(x, x[:3].copy()),
            "on 2 ranks gives 8": lambda: comm.all_gather(x, x.copy()),
            "do not divide among 2": lambda: comm.reduce_scatter(x[:3]),
            "is no op; pass one of sum, prod": lambda: comm.all_reduce(x.copy(), op="mean"),
            "no max of complex128": lambda: comm.all_reduce(x.astype(complex), op="max"),
            "no avg of bool": lambda: comm.all_reduce(x > 0, op="avg"),
            "is bitwise": lambda: comm.all_reduce(x.copy(), op="xor"),
            "root is 2": lambda: comm.broadcast(x.copy(), root=2),
            "peer is -1": lambda: comm.send(x, -1),
            "has 1 counts": lambda: comm.all_gather_v(x, counts=[4]),
            "has the value -1": lambda: comm.all_gather_v(x, counts=[4, -1]),
            "has the value 1.5": lambda: comm.all_gather_v(x, counts=[4, 1.5]),
            "`array` has 4 elements, but the count": lambda: comm.all_gather_v(x, counts=[3, 3]),
            "reaches outside the 4 of `array`": lambda: comm.reduce_scatter_v(x, counts=[2, 2], offsets=[0, 3]),
            "reaches outside the 4 of `out`": lambda: comm.all_to_all_v(
                x, x.copy(), send_counts=[1, 1], recv_counts=[1, 2**63 - 1]
            ),
            "`recv_counts` holds 2 of i32": lambda: comm.all_to_all_v_dynamic(
                x, x.copy(), send_counts=counts, recv_counts=counts.astype(np.int32), recv_offsets=counts.copy()
            ),
            "`prescale` holds 1 of f64": lambda: comm.all_reduce(x.copy(), prescale=np.ones(1)),
            "makes no i32": lambda: comm.all_reduce(np.ones(1, np.int32), prescale=0.5),
            "has a NUL": lambda: comm.all_reduce(x.copy(), algorithm="ring\0s"),
            "`stream` is 'default'": lambda: comm.all_reduce(x.copy(), stream="default"),
            "cannot make a result for a bytes": lambda: comm.all_gather(b"text"),
        }.items():
            with pytest.raises(ValueError, match=re.escape(reason)):
                call()
        with pytest.raises(TypeError, match="no keyword 'async_op'"):
            comm.all_reduce(x, async_op=True)
        assert comm.describe()["collectives"] == 0
        assert_array_equal(comm.all_reduce(x.copy()), [2] * 4)

    on_threads(2, body)


def test_pytorch_tensors_of_every_type():
    torch = pytest.importorskip("torch")

    def body(comm):
        for dtype in (
            torch.bfloat16,
            torch.float8_e4m3fn,
            torch.float8_e5m2,
            torch.float16,
            torch.int64,
            torch.complex64,
        ):
            x = torch.tensor([1, 2, comm.rank]).to(dtype)
            assert comm.all_reduce(x).tolist() == [2, 4, 1]
            assert comm.all_gather(x).dtype == dtype
        scales = torch.full((1,), 126 + comm.rank, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        assert comm.all_gather(scales).view(torch.uint8).tolist() == [126, 127]
        assert comm.all_reduce(torch.nn.Parameter(torch.ones(2))).tolist() == [2, 2]
        assert comm.all_reduce(torch.arange(4.0)[2:], np.empty(2, np.float32)).tolist() == [4, 6]
        assert torch.from_dlpack(tutti.allocate(3, torch.bfloat16)).dtype == torch.bfloat16
        for reason, tensor in {
            "no sum of DLPack's type": scales,
            "strided or transposed": torch.ones(2, 3).T,
            "conjugated": torch.ones(2, dtype=torch.complex64).conj(),
            "on meta": torch.ones(2, device="meta"),
            "sparse_coo": torch.ones(2).to_sparse(),
        }.items():
            with pytest.raises(tutti.InvalidArgumentError, match=reason):
                comm.all_reduce(tensor)

    on_threads(2, body)


def test_a_jax_array_is_read_and_never_written():
    jnp = pytest.importorskip("jax.numpy")

    def body(comm):
        x = jnp.arange(3.0) + comm.rank
        for call in (lambda: comm.all_reduce(x), lambda: comm.recv(x, 0), lambda: comm.all_reduce(np.ones(3, "f"), x)):
            with pytest.raises(tutti.InvalidArgumentError, match="immutable array of jax"):
                call()
        assert comm.all_reduce(x, np.empty(3, np.float32)).tolist() == [1, 3, 5]
        assert comm.all_reduce(x.astype(jnp.bfloat16), np.empty(3, jnp.bfloat16)).tolist() == [1, 3, 5]
        assert x[0] == comm.rank

    on_threads(2, body)
