"""Times an all-reduce of a NumPy array beside the same call from C, in one process. Run it under `tutti run`."""

import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tutti

CALLS, ROUNDS, COUNT = 20_000, 31, 2


def c_loop() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), f"{folder}/loop.so"
        flags = ["-O2", "-shared", "-fPIC", f"-I{tutti.PREFIX}/include", f"-L{tutti.PREFIX}/lib", "-ltutti"]
        subprocess.run(["cc", source, "-o", library, *flags], check=True)
        return ctypes.CDLL(library)


def main() -> None:
    x, y = np.zeros((2, COUNT), np.float32)
    loop = c_loop()
    with tutti.Communicator.from_env(device="cpu") as comm:

        def from_c(out: np.ndarray) -> None:
            if loop.repeat(ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(out.ctypes.data), COUNT, CALLS) != 0:
                raise RuntimeError("the C loop has failed")

        def in_place() -> None:
            for _ in range(CALLS):
                comm.all_reduce(x)

        def with_out() -> None:
            for _ in range(CALLS):
                comm.all_reduce(x, out=y)

        def with_hint() -> None:
            for _ in range(CALLS):
                comm.all_reduce(x, algorithm="direct")

        forms: dict[str, Callable[[], None]] = {
            "C, in place": lambda: from_c(x),
            "Python, in place": in_place,
            "Python, in place, with algorithm=": with_hint,
            "C, with out": lambda: from_c(y),
            "Python, with out": with_out,
        }
        times: dict[str, list[float]] = {name: [] for name in forms}
        for _ in range(ROUNDS):
            for name, form in forms.items():
                began = time.perf_counter()
                form()
                times[name].append((time.perf_counter() - began) / CALLS * 1e6)
        if comm.rank == 0:
            for name, rounds in times.items():
                print(f"{name:36}{statistics.median(rounds):.2f} µs ({min(rounds):.2f} to {max(rounds):.2f})")


if __name__ == "__main__":
    main()
