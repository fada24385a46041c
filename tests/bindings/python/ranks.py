"""Running a test's ranks, as threads or as processes."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tutti

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
LOOPBACK = {"TUTTI_INTERFACE": "lo"}
LIMIT_SECONDS = 120


def on_threads(size, body, **config):
    """Returns what `body(comm)` returns on each rank."""
    id = tutti.create_id(settings=LOOPBACK)

    def run(rank):
        with tutti.Communicator(
            id, rank, size, **{"device": "cpu", "timeout": 30, "settings": LOOPBACK, **config}
        ) as comm:
            return body(comm)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    # A rank's own assertion says more than its peers' errors.
    errors = [future.exception() for future in futures if future.exception() is not None]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, tutti.PeerLostError))
    return [future.result() for future in futures]


def run(*command, limit=LIMIT_SECONDS, check=True, **environment):
    """Runs a command with this Python's scripts on its path. At the limit, it ends with all that it has started."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, **LOOPBACK, "PATH": path, "TUTTI_TIMEOUT_MS": "60000", **environment}
    with subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            process.terminate()  # A launcher passes that on to ranks in sessions of their own.
            try:
                output, _ = process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = ""
            raise AssertionError(f"{command} did not end in {limit} s:\n{output}") from None
    assert not check or process.returncode == 0, output
    return output


def on_processes(size, program, *flags, **keywords):
    """Returns the output of all ranks. The program has `comm`, and NumPy as `np`."""
    start = "import os, signal, sys, threading, time, numpy as np, tutti\ncomm = tutti.Communicator.from_env(device='cpu')\n"
    return run(
        "tutti", "run", *flags, "-n", str(size), sys.executable, "-uc", start + textwrap.dedent(program), **keywords
    )


def build_module(example, folder):
    """Builds one of the examples' modules against the package's own headers, for the host."""
    [source] = [*(ROOT / "examples" / example).glob("*.c"), *(ROOT / "examples" / example).glob("module.cpp")]
    compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20", "-ffp-contract=off"]
    run(*compiler, "-shared", "-fPIC", f"-I{tutti.PREFIX}/include", source, "-o", folder / f"{example}.so")
    return folder / f"{example}.so"
