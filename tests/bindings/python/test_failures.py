import pickle
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tutti
from ranks import LOOPBACK, on_processes, on_threads


def test_each_status_of_the_header_has_its_exception():
    header = (tutti.PREFIX / "include/tutti/tutti.h").read_text()
    statuses = re.findall(r"TUTTI_ERROR_(\w+) = (\d+)", header)
    assert len(statuses) >= 12
    for name, status in statuses:
        expected = {"SYSTEM": "SystemCall", "TIMEOUT": "Stall"}.get(name, name.title().replace("_", "")) + "Error"
        assert type(tutti._errors.error_of(int(status), b"", [])) is getattr(tutti, expected)


def test_a_mismatch_names_both_ranks_and_values_and_stays():
    def body(comm):
        with pytest.raises(tutti.MismatchError, match="count [45].*count [45]") as caught:
            comm.all_reduce(np.ones(4 + comm.rank))
        with pytest.raises(tutti.MismatchError):
            comm.check()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert copy.ranks == caught.value.ranks == (0, 1) and str(copy) == str(caught.value)

    on_threads(2, body)


def test_a_stall_names_the_rank_that_is_missing():
    failed = threading.Event()

    def body(comm):
        if comm.rank == 1:
            return failed.wait()
        with pytest.raises(tutti.StallError) as caught:
            comm.barrier()
        failed.set()
        assert caught.value.ranks == (0, 1)

    on_threads(2, body, timeout=1)


def test_creation_names_the_rank_that_never_came():
    with pytest.raises(tutti.StallError) as caught:
        tutti.Communicator(tutti.create_id(settings=LOOPBACK), 0, 2, device="cpu", timeout=0.3, settings=LOOPBACK)
    assert 1 in caught.value.ranks


def test_closing_raises_the_failure_of_a_request_that_nobody_waited_for():
    with pytest.raises(tutti.MismatchError):
        on_threads(2, lambda comm: comm.start.all_reduce(np.ones(4 + comm.rank)))


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"device": "tpu"}, "`device` is 'tpu'"),
        ({"device": -1}, "`device` is -1"),
        ({"timeout": 0}, "more than 0 seconds"),
        ({"max_channels": -2}, "`max_channels` has the value -2"),
        ({"settings": {"TUTTI_ALGORITM": "ring"}}, "did you mean TUTTI_ALGORITHM"),
        ({"modules": "one.so"}, "pass a list"),
        ({"modules": ["/missing/m\udcff.so"]}, "cannot be read"),
    ],
)
def test_a_bad_config_is_refused_with_the_reason(config, reason):
    with pytest.raises(tutti.Error, match=re.escape(reason)):
        tutti.Communicator.from_env(**{"device": "cpu", **config})


def test_a_build_without_kernels_says_so_when_it_meets_a_gpu():
    if tutti.HAS_KERNELS:
        pytest.skip("this build has kernels")
    with pytest.raises(tutti.UnsupportedError, match="built without nvcc"):
        tutti.Communicator.from_env(device="cuda:0")


def test_split_shrink_and_grow():
    id = tutti.create_id(settings=LOOPBACK)

    def newcomer():
        with tutti.Communicator(id, 3, 4, device="cpu", timeout=30, settings=LOOPBACK) as comm:
            return comm.all_gather(np.array([9])).tolist()

    def body(comm):
        own = np.array([comm.rank])
        child = comm.split(None if comm.rank == 1 else 0, -comm.rank)
        assert child is None if comm.rank == 1 else child.all_gather(own).tolist() == [2, 0]
        assert comm.newcomers() == 0
        with comm.grow(1, id if comm.rank == 0 else None) as grown:
            assert grown.info().newcomers == 1 and grown.all_gather(own).tolist() == [0, 1, 2, 9]
        if comm.rank != 0:
            with comm.shrink([0]) as rest:
                assert (rest.rank, rest.size) == (comm.rank - 1, 2) and rest.all_gather(own).tolist() == [1, 2]
        comm.barrier()

    with ThreadPoolExecutor(1) as pool:
        joined = pool.submit(newcomer)
        on_threads(3, body)
    assert joined.result() == [0, 1, 2, 9]


def test_survivors_learn_who_died_and_recover():
    output = on_processes(
        3,
        """
        comm.barrier()
        if comm.rank == 1:
            os._exit(0)
        with comm:
            try:
                while True:
                    comm.all_reduce(np.ones(3))
            except tutti.PeerLostError as error:
                assert error.lost == (1,) and 1 in error.ranks, (error, error.lost)
                with comm.recover() as rest:
                    print(f"lost {comm.lost_ranks()} left {rest.all_gather(np.array([comm.rank])).tolist()}\\n", end="")
        """,
    )
    assert output.count("lost [1] left [0, 2]") == 2, output


def test_a_straggler_is_named():
    def body(comm):
        for _ in range(60):
            time.sleep(0.01 if comm.rank == 2 else 0)
            comm.barrier()
        found = comm.stragglers()
        comm.barrier()
        return [(one.rank, 0.002 < one.late_seconds < 1) for one in found]

    assert on_threads(3, body)[0] == [(2, True)]
