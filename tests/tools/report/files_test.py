#!/usr/bin/env python3
"""Stored, damaged and made-up records."""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import records
from records import MS, SECOND, Process
from support import TUTTI, Skipped, case, command, expect, main, report, run

# Four ranks of release 0.2, of which rank 2 is killed: `recorded_job kill 2`. Never write these anew.
VERSION_1 = Path(__file__).parent / "version-1"


def sample(folder):
    shutil.copytree(VERSION_1, folder, dirs_exist_ok=True)
    return sorted(folder.glob("*.tutti"))


def patch(file, offset, data):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def refused(*arguments):
    result = run(TUTTI, "report", *arguments)
    assert result.returncode == 2, result.stdout
    return result.stdout


def steady_job(folder, size=2, **each):
    """Ranks that make ten all-reduces of 1 MB together, in 1 ms each. `each` gives a list of values for them."""
    processes = [Process(rank, size, **{name: values[rank] for name, values in each.items()}) for rank in range(size)]
    for process in processes:
        for number in range(1, 11):
            process.call(number, 20 * number * MS, (20 * number + 1) * MS, 1_000_000)
        process.end(SECOND)
        process.write(folder)
    return processes


@case
def version_1(folder):
    "the stored records of version 1 open, and say what they always said"
    sample(folder)
    text = report(folder)
    expect(text, "was killed", "all_reduce #4 (count 4, f32, sum", "PEER_LOST", "went on with 3 ranks", first="Rank 2 died.")
    assert "partial" not in text
    expect((folder / "page.html").read_text(), "2 communicators", "shrink from 1", ">ranks 0, 1 and 3<", "<td>64 KiB</td>")


@case
def later_version(folder):
    "a later version is refused, and no page is written"
    patch(sample(folder)[1], 8, struct.pack("<Q", 2))
    expect(refused(folder, "-o", folder / "page.html"), "version 2", "up to 1", "later release")
    assert not (folder / "page.html").exists()


@case
def later_kinds(folder):
    "kinds of record that a later release adds are passed over"
    process = steady_job(folder)[0]
    process.add(99, 5 * MS, 7, b"news" * 50)
    process.write(folder)
    assert "partial" not in report(folder)


@case
def own_reduction(folder):
    "a module's reduction is named in place of the op, as far as the record holds it"
    for name, shown in (b"arg_max", "arg_max"), (b"m" * 63, "m" * 30):
        for rank in range(2):
            process = Process(rank, 2)
            process.call(1, 20 * MS, 21 * MS, 64, names=b"all_reduce\0ring/pipelined\0" + name, op=-1)
            process.write(folder)
        expect(report(folder), f"all_reduce #1 (count 16, f32, {shown}, ring/pipelined)")


@case
def spoilt(folder):
    "cut, damaged, torn, empty and foreign files give a partial report that says what is wrong with each"
    cut, damaged, torn, headless = sample(folder)
    first_call = 16384
    os.truncate(cut, first_call + 200)
    patch(damaged, first_call + 50, b"\xff")
    patch(torn, first_call, bytes(4))
    patch(headless, 0, b"\xff" * 64)
    (folder / "empty.tutti").touch()
    (folder / "foreign.tutti").write_bytes(b"no records\n" * 100)
    os.mkfifo(folder / "pipe.tutti")
    gaps = [f"{cut.name}: its last 47.8 KiB are cut off", f"{damaged.name}: 128 B are damaged",
            f"{torn.name}: the process ended while it wrote 1 record.", f"{headless.name}: 64 B are damaged",
            "empty.tutti is left out", "foreign.tutti is left out", "pipe.tutti is left out", "This report is partial"]
    expect(report(folder), *gaps, first="Rank 2 died.")
    expect((folder / "page.html").read_text(), *gaps)


@case
def missing(folder):
    "with records missing, the verdict is not that all was well"
    steady_job(folder, 6)
    expect(report(folder), first="All was well.")
    (folder / "unread.tutti").write_bytes(b"")
    expect(report(folder), "unread.tutti is left out", first="No fault shows in the records that are left.")
    (folder / "unread.tutti").unlink()
    for rank in (2, 3, 4):
        (folder / f"{rank}.tutti").unlink()
    expect(report(folder), "no records of ranks 2–4", first="No fault shows in the records that are left.")


@case
def copies(folder):
    "a file that is there twice counts once"
    sample(folder / "a")
    sample(folder / "b")
    assert len(report(folder, "--list").splitlines()) == 1
    expect(report(folder), first="Rank 2 died.")


@contextmanager
def report_held_at(folder, file):
    """Starts a report, and holds it back as it opens that file, until the block ends. It yields the process."""
    # A lease makes the next open wait. Its holder gets a signal, so pick one that does nothing.
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError as error:
        raise Skipped(f"the file system gives no lease: {error}") from error
    reader = subprocess.Popen(**command(TUTTI, "report", folder, "-o", folder / "page.html"))
    try:
        while fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_WRLCK and reader.poll() is None:
            time.sleep(0.01)
        yield reader
    finally:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@case
def fault_while_reading(folder):
    "a rank that dies or leaves just after its file was read is named, and not the network"
    for dies, headline in (True, "Rank 0 died."), (False, "Rank 0 left early."):
        culprit, witness = Process(0, 2), Process(1, 2)
        with (folder / culprit.name).open("wb") as first, (folder / witness.name).open("wb") as second:
            for process, file in (culprit, first), (witness, second):
                fcntl.lockf(file, fcntl.LOCK_EX)
                os.pwrite(file.fileno(), bytes(process), 0)
            with report_held_at(folder, second) as reader:
                if dies:
                    fcntl.lockf(first, fcntl.LOCK_UN)
                else:
                    culprit.add(records.END, 20 * MS)
                    os.pwrite(first.fileno(), bytes(culprit), 0)
                witness.add(records.FAILURE, 21 * MS, records.PEER_LOST, b"rank 0 is gone")
                os.pwrite(second.fileno(), bytes(witness), 0)
            expect(reader.communicate(timeout=240)[0], "PEER_LOST", first=headline)


@case
def nothing(folder):
    "a folder without records is refused with the remedy, and no record is overwritten by the page"
    expect(refused(folder), "no flight records", "TUTTI_RECORD")
    expect(refused(folder / "nowhere"), "No such file", "TUTTI_RECORD")
    (folder / "empty.tutti").touch()
    expect(refused(folder), "none of the records can be used", "cut off")
    file = sample(folder)[1]
    expect(refused(folder, "-o", file), "holds records")
    expect(refused(folder, "-o", folder / "nowhere" / "page.html"), "cannot write")


@case
def clocks(folder):
    "a machine whose clock is seconds off is neither taken for slow, nor spoils the bandwidth"
    steady_job(folder, 4, host=[b"a", b"a", b"b", b"c"], boot=[0, 0, 1, 2], wall_error=[0, 0, 3 * SECOND, -SECOND])
    expect(report(folder), first="All was well.")
    expect((folder / "page.html").read_text(), "on b was 3.00 s ahead of that on a", "to within 1.00 ms",
           "<td>10</td><td>1.00 ms</td><td>1.00</td><td>1.50</td>")


@case
def streams(folder):
    "calls on a stream or in a graph are given no bandwidth"
    process = Process(0, 1, gpu=0)
    process.call(1, 20 * MS, 21 * MS, 4096, records.ENQUEUED)
    process.call(2, 30 * MS, 31 * MS, 4096, records.CAPTURED)
    process.end(SECOND)
    process.write(folder)
    expect(report(folder), first="All was well.")
    expect((folder / "page.html").read_text(), "No call that moved data has a known end", "replays are not recorded")


@case
def slow_gpu(folder):
    "where all calls are on streams, the waits name the slow rank, and not the neighbour that passes its delay on"
    for rank in range(4):
        process = Process(rank, 4, gpu=rank)
        process.call(1, 20 * MS, 21 * MS, 4096, records.ENQUEUED)
        process.waits(SECOND, {(rank - 1) % 4: 5 * MS if rank == 2 else 400 * MS})
        process.end(SECOND)
        process.write(folder)
    expect(report(folder), "for 400 ms in all", first="Rank 2 was slow.")


main(at_once=2)
