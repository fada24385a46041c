import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import tutti
from numpy.testing import assert_array_equal
from ranks import on_threads

LONG = 3_000_000  # More than a link holds, so a send waits for its receive.


def test_a_group_exchanges_in_any_order_and_across_communicators():
    def body(comm):
        right, left = (comm.rank + 1) % 3, (comm.rank - 1) % 3
        with comm.split(0, -comm.rank) as backwards, comm.group() as group:
            group.send(np.full(LONG, comm.rank), right)
            got = group.recv(np.empty(LONG, int), left)
            order = group.on(backwards).all_gather(np.array([comm.rank]))
            assert [result is None for result in group.start().wait()] == [True, False, False]
        assert (got == left).all()
        assert_array_equal(order, [2, 1, 0])
        with pytest.raises(tutti.InvalidArgumentError, match="group has ended"):
            group.barrier()

    on_threads(3, body)


def test_a_group_with_a_refused_call_or_an_exception_makes_no_call():
    def body(comm):
        x = np.ones(2)
        with pytest.raises(tutti.InvalidArgumentError, match="peer is 7"), comm.group() as group:
            group.all_reduce(x)
            group.send(x, 7)
        with pytest.raises(KeyError), comm.group() as group:
            group.all_reduce(x)
            raise KeyError
        with comm.group():
            pass
        assert comm.describe()["collectives"] == 0 and x[0] == 1

    on_threads(2, body)


def test_a_dropped_request_keeps_its_array_until_it_ends_and_no_longer():
    posted = threading.Event()

    def body(comm):
        if comm.rank == 1:
            posted.wait()
            assert (comm.recv(np.empty(LONG), 0) == 7).all()
            comm.barrier()
            return comm.start.barrier().wait()
        x = np.full(LONG, 7.0)
        alive = weakref.ref(x)
        comm.start.send(x, 1)
        del x
        gc.collect()
        assert alive() is not None
        posted.set()
        comm.barrier()
        comm.flush()
        comm.start.barrier().wait()
        assert alive() is None

    on_threads(2, body)


def test_closing_lets_started_calls_finish():
    def body(comm):
        x = np.full(LONG, comm.rank)
        comm.start.all_reduce(x)
        return x

    assert all((x == 1).all() for x in on_threads(2, body))


def test_a_wait_with_a_limit_leaves_the_request_running():
    timed_out = threading.Event()

    def body(comm):
        if comm.rank == 1:
            timed_out.wait()
            return comm.send(np.array([5]), 0)
        request = comm.start.recv(np.zeros(1, int), 1)
        with pytest.raises(TimeoutError):
            request.wait(0.02)
        assert not request.done()
        timed_out.set()
        assert request.wait(30) == 5 and request.done() and request.wait() == 5

    on_threads(2, body)


def test_threads_share_a_communicator():
    def body(comm):
        def talk(peer):
            for i in range(200):
                with comm.group() as group:
                    group.send(np.array([i, comm.rank]), peer)
                    got = group.recv(np.empty(2, int), peer)
                    request = group.start()
                request.wait()
                heard.append(got.tolist() == [i, peer])

        heard = []
        threads = [threading.Thread(target=talk, args=[peer]) for peer in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert heard == [True] * 600

    on_threads(3, body)


@pytest.mark.parametrize("has_request", [False, True])
def test_closing_ends_the_wait_of_another_thread_and_refuses_later_calls(has_request):
    closed = threading.Event()

    def body(comm):
        if has_request:
            comm.start.barrier()
            comm.flush()
        if comm.rank == 1:
            closed.wait()
            return comm.abort()
        group = comm.group()
        group.barrier()
        threading.Timer(0.1, comm.close).start()
        with pytest.raises((tutti.AbortedError, tutti.InvalidArgumentError)):  # The second, if it closes first.
            comm.barrier()
        closed.set()
        for call in (comm.barrier, comm.start.barrier, comm.info, comm.check, group.run):
            with pytest.raises(tutti.InvalidArgumentError, match="is closed"):
                call()
        assert comm.closed and "closed" in repr(comm)

    on_threads(2, body)


def test_a_dropped_communicator_is_freed_and_none_is_pickled():
    comm = tutti.Communicator.from_env(device="cpu")
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(comm)
    x = np.ones(3)
    alive = weakref.ref(x)
    comm.register(x)
    del x
    assert alive() is not None
    del comm
    assert alive() is None
