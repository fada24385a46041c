#!/usr/bin/env python3
"""Usage: scripts/mps.py COMMAND...

Runs a command under a private MPS daemon, without which processes that share a GPU take turns on it.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

CONTROL = "nvidia-cuda-mps-control"
QUIT_SECONDS = 5


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def numbers_in(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []


def stop(folder: Path, environment: dict[str, str]) -> None:
    """A server whose client died in mid-kernel may never obey `quit`, and would keep the GPU from the next job."""
    daemons = numbers_in(folder / f"{CONTROL}.pid")
    servers = [child for pid in daemons for child in numbers_in(Path(f"/proc/{pid}/task/{pid}/children"))]
    deadline = time.monotonic() + QUIT_SECONDS
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run([CONTROL], input=b"quit\n", env=environment, capture_output=True, timeout=QUIT_SECONDS)
    while (left := list(filter(is_running, servers + daemons))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for pid in left:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def private_daemon() -> Iterator[dict[str, str]]:
    """Yields the variables that lead a client to the daemon. A folder of its own leaves other daemons alone."""
    if shutil.which(CONTROL) is None:
        sys.exit(f"{CONTROL} is missing; it comes with the driver")
    with tempfile.TemporaryDirectory() as folder:
        variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        environment = {**os.environ, **variables}
        try:
            # The daemon would hold an inherited pipe open.
            quiet = subprocess.DEVNULL
            if subprocess.call([CONTROL, "-d"], env=environment, stdin=quiet, stdout=quiet, stderr=quiet, timeout=20):
                sys.exit(f"cannot start an MPS daemon; `{CONTROL} -f` tells why")
            yield variables
        finally:
            stop(Path(folder), environment)


def exit_on_signals() -> None:
    """Unwinds on the signals that would otherwise leave a daemon behind."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    exit_on_signals()
    with private_daemon() as daemon:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, **daemon}))
