"""Two ranks on the fake driver's GPUs. No real framework runs there, so a small stand-in has CuPy's name."""

import ctypes
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tutti

cuda = ctypes.CDLL(os.environ["TUTTI_CUDA_DRIVER"])
current = threading.local()
sys.modules["cupy"] = types.SimpleNamespace(cuda=types.SimpleNamespace(get_current_stream=lambda gpu: current.stream))
id = tutti.create_id()
first_has_returned = [threading.Event() for _ in range(2)]


class Foreign:
    """An array of a framework that has no current stream."""

    def __init__(self, gpu, values):
        self.memory = tutti.allocate(len(values), "f32", gpu)
        self.streams = []
        copier.all_gather(np.array(values, np.float32), self.memory)

    def __dlpack__(self, stream, **keywords):
        self.streams.append(stream)
        return self.memory.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def values(self):
        return copier.all_gather(self.memory, np.empty(2, np.float32)).tolist()


class CupyArray(Foreign):
    __module__ = "cupy"


def new_stream(gpu):
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu) == 0 and cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreateWithPriority(ctypes.byref(stream), 1, 0) == 0
    return types.SimpleNamespace(ptr=stream.value)


def body(rank):
    current.stream, other = new_stream(rank), new_stream(rank)
    with tutti.Communicator(id, rank, 2, timeout=30) as comm:
        assert comm.device == f"cuda:{rank}"  # That of the thread's context.

        x = comm.all_reduce(Foreign(rank, [1, rank]))
        assert x.values() == [2, 1] and x.streams == [1]

        # These are only enqueued, or rank 1 would never make them.
        for returned, x, named in zip(
            first_has_returned, [CupyArray(rank, [1, 2]), Foreign(rank, [1, 2])], [None, other]
        ):
            assert rank == 0 or returned.wait(30)
            comm.all_reduce(x, stream=named)
            returned.set()
            comm.flush()
            assert x.values() == [2, 4] and x.streams == [other.ptr if named else -1]

        # No stream orders a host array, so the call waits.
        assert comm.all_reduce(CupyArray(rank, [3, 4]), np.zeros(2, np.float32)).tolist() == [6, 8]
        assert comm.all_reduce(np.ones(2), stream=other.ptr).tolist() == [2, 2]

        factor = CupyArray(rank, [rank + 2])
        assert comm.start.all_reduce(CupyArray(rank, [1, 2]), prescale=factor).wait().values() == [5, 10]
        with pytest.raises(tutti.InvalidArgumentError, match=rf"on the GPUs \[{1 - rank}\]"):
            comm.all_reduce(CupyArray(1 - rank, [1, 2]))


with tutti.Communicator(tutti.create_id(), 0, 1, device="cpu") as copier, ThreadPoolExecutor(2) as pool:
    with pytest.warns(tutti.SlowPathWarning, match="runs on the host"):
        assert Foreign(0, [7, 8]).values() == [7, 8]
    list(pool.map(body, range(2)))
print("ok")
