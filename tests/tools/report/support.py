"""What the tests of `tutti report` share. They take the build folder as their argument."""

import os
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
TUTTI = str(BUILD / "tools" / "tutti")
JOB = str(BUILD / "tests" / "tools" / "report" / "recorded_job")
CASES = []


class Skipped(Exception):
    pass


def case(function):
    """A test, named by its docstring. It gets an empty folder."""
    CASES.append(function)
    return function


def command(*words, **settings):
    environment = {**os.environ, **{f"TUTTI_{name.upper()}": str(value) for name, value in settings.items()}}
    return {"args": [str(word) for word in words], "env": environment, "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}


def run(*words, **settings):
    return subprocess.run(**command(*words, **settings), timeout=240, check=False)


def run_job(folder, ranks, *arguments, grace_ms=60000, **settings):
    return run(TUTTI, "run", "-n", ranks, "--grace-ms", grace_ms, JOB, *arguments, record=folder, **settings)


def report(folder, *options):
    """Returns what the command prints, and leaves the page in the folder."""
    result = run(TUTTI, "report", folder, "-o", folder / "page.html", *options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def expect(text, *wanted, first=""):
    assert text.startswith(first), f"{first!r} does not begin:\n{text[:3000]}"
    for words in wanted:
        assert words in text, f"no {words!r} in:\n{text[:3000]}"


def attempt(function):
    try:
        with tempfile.TemporaryDirectory() as folder:
            function(Path(folder))
        return f"PASSED: {function.__doc__}"
    except Skipped as reason:
        return f"SKIPPED: {function.__doc__}: {reason}"
    except Exception:
        return f"FAILED: {function.__doc__}\n{traceback.format_exc()}"


def main(at_once):
    """Further arguments name the cases to run."""
    with ThreadPoolExecutor(at_once) as pool:
        results = list(pool.map(attempt, [one for one in CASES if one.__name__ in (sys.argv[2:] or [one.__name__])]))
    print("\n".join(results))
    if any(result.startswith("FAILED") for result in results):
        sys.exit(1)
    sys.exit(0 if any(result.startswith("PASSED") for result in results) else 77)
