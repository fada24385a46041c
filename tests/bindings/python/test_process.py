"""The process belongs to the caller: its signals, forks and exit."""

import sys

import pytest
from ranks import on_processes, run

# Rank 1 stays out of every call until rank 0 has said that it is through.
PRESSED = """
    with comm.split(0) as other:
        def press(*seconds):
            for delay in seconds:
                threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
        if comm.rank == 0:
{}
            print("through")
        other.barrier()
"""


def with_rank_0(*lines):
    output = on_processes(2, PRESSED.format("\n".join(" " * 12 + line for line in lines)), limit=30)
    assert output.strip().endswith("through"), output
    return output


@pytest.mark.parametrize(
    "wait",
    [
        "comm.all_reduce(np.ones(4))",
        "comm.start.recv(np.ones(4), 1).wait()",
        "group = comm.group(); group.barrier(); group.barrier(); group.run()",
        "comm.start.barrier(); comm.close()",
        "comm.split(0)",
        "comm.recover()",
        "tutti.Communicator(tutti.create_id(), 0, 2, device='cpu')",
    ],
)
def test_ctrl_c_ends_a_wait(wait):
    assert "interrupted" in with_rank_0(
        "try:", f"    press(0.3); {wait}", "except KeyboardInterrupt:", "    print('interrupted')", "comm.close()"
    )


def test_ctrl_c_ends_a_wait_inside_an_event_loop_which_still_hears_its_signals():
    output = with_rank_0(
        "import asyncio",
        "loop = asyncio.new_event_loop()",
        "loop.add_signal_handler(signal.SIGUSR1, loop.stop)",
        "threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()",
        "try:",
        "    time.sleep(0.01); press(0.4); comm.barrier()",
        "except KeyboardInterrupt:",
        "    loop.run_forever()",
        "    loop.call_later(0.01, os.kill, os.getpid(), signal.SIGUSR1)",
        "    loop.run_forever(); loop.close(); print('heard both')",
    )
    assert "heard both" in output


def test_with_a_handler_of_the_program_only_the_second_ctrl_c_ends_a_wait():
    output = on_processes(
        2,
        """
        presses = []
        signal.signal(signal.SIGINT, lambda *_: presses.append(1))
        def press(): os.kill(os.getpid(), signal.SIGINT)
        if comm.rank == 1:
            comm.recv(bytearray(1), 0); time.sleep(0.5); comm.barrier()
            try: comm.recv(bytearray(1), 0)
            except tutti.AbortedError: pass
        else:
            comm.send(b"x", 1); threading.Timer(0.1, press).start(); comm.barrier()
            time.sleep(0.2)
            assert presses
            threading.Timer(0.2, press).start(); threading.Timer(0.4, press).start()
            try: comm.barrier()
            except tutti.AbortedError: print("ended")
        """,
        limit=30,
    )
    assert "ended" in output


def test_a_ctrl_c_that_was_caught_or_a_childs_ends_no_later_wait():
    on_processes(
        2,
        """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        comm.barrier()
        for _ in range(20):
            if comm.rank == 0:
                try: signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt: pass
            else:
                time.sleep(0.01)
            comm.barrier()
        if comm.rank == 0 and os.fork() == 0:
            try: time.sleep(0.1); signal.raise_signal(signal.SIGINT)
            finally: os._exit(0)
        time.sleep(0.4 * comm.rank)
        comm.barrier()
        """,
    )


def test_a_forked_child_is_refused_and_its_exit_harms_nothing():
    output = on_processes(
        2,
        """
        import warnings; warnings.simplefilter("ignore", DeprecationWarning)
        x = np.ones(2)
        request = comm.start.all_reduce(x) if comm.rank == 0 else None
        if (child := os.fork()) == 0:
            try: comm.barrier()
            except tutti.InvalidArgumentError as error: print(f"{error}\\n", end="")
            with comm, tutti.Communicator(tutti.create_id(), 0, 1, device="cpu") as own:
                own.barrier()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert (request.wait() if request else comm.all_reduce(x))[0] == 2
        """,
    )
    assert output.count("a forked child cannot use") == 2, output


def test_a_program_may_exit_with_requests_and_waiting_threads_and_says_nothing():
    output = on_processes(
        2,
        """
        def wait(other):
            try: other.recv(np.ones(2), 1 - other.rank)
            except tutti.Error: pass
        for _ in range(4):
            threading.Thread(target=wait, args=[comm.split(0)], daemon=True).start()
        comm.start.recv(np.ones(2), 1 - comm.rank)
        comm.barrier()
        """,
    )
    assert output == ""


def test_importing_changes_no_signal_and_starts_no_thread():
    run(
        sys.executable,
        "-c",
        "import signal, sys, threading, tutti\n"
        "assert threading.active_count() == 1 and signal.set_wakeup_fd(-1) == -1\n"
        "assert signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_IGN)\n"
        "assert not {'numpy', 'torch'} & sys.modules.keys()",
    )
