#!/usr/bin/env python3
"""Real jobs go wrong in one way each, and the report must say which."""

import json
import os
import random
import signal
import subprocess
import time

from support import JOB, TUTTI, Skipped, case, command, expect, main, report, run, run_job


def file_of(folder, process_id):
    (file,) = folder.glob(f"*-{process_id}-*.tutti")
    return file


def start_busy_rank(**settings):
    process = subprocess.Popen(**command(JOB, "busy", **settings))
    assert process.stdout is not None and process.stdout.readline() == "started\n"
    return process


@case
def well(folder):
    "a healthy job is called so, with its split, its bandwidth, and a file of the set size for each process"
    assert run_job(folder / "made" / "on the way", 4, "well", 0, 1, record_kib=128).returncode == 0
    assert [file.stat().st_size for file in folder.rglob("*.tutti")] == [128 * 1024] * 4
    text = report(folder)
    expect(text, first="All was well.")
    assert "partial" not in text
    expect((folder / "page.html").read_text(), "3 communicators", "split from 1", ">ranks 1 and 3<", "<td>64 KiB</td>")


@case
def killed(folder):
    "a rank that SIGKILL ends is named, with the shrink that follows; without its file, by the others' records"
    run_job(folder, 4, "kill", 2)
    text = report(folder)
    expect(text, "was killed", "barrier #5", "PEER_LOST", "The job went on with 3 ranks", first="Rank 2 died.")
    file_of(folder, text.split("(process ")[1].split()[0]).unlink()
    expect(report(folder), "partial", "no records of rank 2 of communicator 1", first="Rank 2 died.")


@case
def elastic(folder):
    "a recovery and a growth continue one job, and the newcomer's trace takes no other's name"
    run_job(folder, 3, "elastic", 1, 1, trace=folder / "t-%r.json")
    expect(report(folder), "The job went on with 2 ranks", "The job grew to 3 ranks", first="Rank 1 died.")
    assert len(report(folder, "--list").splitlines()) == 1
    expect((folder / "page.html").read_text(), "recover from 1", "grow from 2", "ranks 0 and 2, and rank 1 (new in communicator 3)")
    assert len(list(folder.glob("t-*.json"))) == 3 + 2 + 3


@case
def exits(folder):
    "_exit, an exit with an error and an early destroy are told apart"
    for scenario, headline, words in [("_exit", "Rank 1 died.", "_exit"), ("exit", "Rank 1 died.", "with status 3"),
                                      ("leave", "Rank 1 left early.", "still needed it")]:
        run_job(folder / scenario, 2, scenario, 1)
        expect(report(folder / scenario), words, first=headline)


@case
def stalled(folder):
    "a rank that never makes the call is named, and not its neighbours"
    run_job(folder, 4, "stall", 2)
    expect(report(folder), "Ranks 0, 1 and 3 waited", "in no call", "TIMEOUT", first="Rank 2 stalled.")


@case
def stopped(folder):
    "a stopped rank is named as such, though the launcher kills it later"
    with subprocess.Popen(**command(TUTTI, "run", "-n", 3, "--grace-ms", 0, JOB, "stop", 1, record=folder)) as job:
        try:
            await_report(folder, "TIMEOUT")
        finally:
            job.terminate()
    expect(report(folder), "no sign of life", first="Rank 1 stalled.")


def await_report(folder, words):
    deadline = time.monotonic() + 120
    while words not in (text := run(TUTTI, "report", folder, "-o", folder / "page.html").stdout):
        assert time.monotonic() < deadline, text
        time.sleep(0.2)
    return text


@case
def across_communicators(folder):
    "waits are followed from one communicator to another, to their source or round their cycle"
    run_job(folder / "chain", 4, "chain", 3)
    expect(report(folder / "chain"), "Ranks 0–2 waited", first="Rank 3 stalled.")
    run_job(folder / "cycle", 4, "cycle", 3)
    headline = report(folder / "cycle").split(".")[0]
    expect(headline, "waited for each other", "1")


@case
def hanging(folder):
    "a job that hangs is explained while it runs, and after it was ended from outside"
    with subprocess.Popen(**command(TUTTI, "run", "-n", 2, JOB, "hang", 1, record=folder)) as job:
        try:
            expect(await_report(folder, "stalled"), "No timeout has passed yet", first="Rank 1 stalled.")
        finally:
            job.terminate()
    expect(report(folder), "The records end before any timeout", first="Rank 1 stalled.")


@case
def killed_in_turn(folder):
    "a job that hangs is explained, though one rank saw the other killed before it was killed itself"
    with subprocess.Popen(**command(TUTTI, "run", "-n", 2, "--grace-ms", 60000, JOB, "hang", 1, record=folder)) as job:
        try:
            stalled = await_report(folder, "stalled").split("(process ")[1].split()[0]
            (waiting,) = set(folder.glob("*.tutti")) - {file_of(folder, stalled)}
            os.kill(int(waiting.name.split("-")[-2]), signal.SIGKILL)
            expect(await_report(folder, "PEER_LOST"), first="Rank 0 died.")
        finally:
            job.terminate()
    expect(report(folder), first="Rank 1 stalled.")


@case
def mismatched(folder):
    "a mismatch names the odd rank and both calls"
    run_job(folder, 2, "abort", 1)
    expect(report(folder), "rank 1 aborted", first="Communicator 1 was aborted.")
    run_job(folder, 4, "mismatch", 1)
    expect(report(folder), "count 998", "count 1,000", "MISMATCH", first="Rank 1 made a different call.")


@case
def slow(folder):
    "a rank that is always late is named"
    run_job(folder, 3, "slow", 1, 15)
    expect(report(folder), first="Rank 1 was slow.")


@case
def absent(folder):
    "a rank that never comes to create the communicator is named"
    run_job(folder, 3, "absent", 2)
    text = report(folder)
    expect(text, "TIMEOUT", first="Rank 2 never arrived.")
    assert "--job" not in text


@case
def apart(folder):
    "jobs in one folder stay apart, and a forked child writes nothing to its parent's file"
    run_job(folder, 2, "fork", 1)
    run_job(folder, 2, "well", 0, 1)
    lines = report(folder, "--list").splitlines()
    assert [line.split(": ")[-1] for line in lines] == ["Rank 1 died", "All was well", "All was well"], lines
    expect(report(folder), "job 3 of 3", first="All was well.")
    expect(report(folder, "--job", 1), "was killed", first="Rank 1 died.")
    assert "count 77" not in (folder / "page.html").read_text()
    report(folder, "--job", 2)
    expect((folder / "page.html").read_text(), "count 77")
    expect(run(TUTTI, "report", folder, "--job", 4).stdout, "no job 4", "3 jobs")


@case
def bounded(folder):
    "old calls and old communicators make room, and a communicator in use stays"
    assert run_job(folder, 2, "many", 0, 300, record_kib=64).returncode == 0
    assert [file.stat().st_size for file in folder.glob("*.tutti")] == [64 * 1024] * 2
    expect(report(folder), "9 communicators are overwritten")
    expect((folder / "page.html").read_text(), "4 communicators", "1,226 calls", "keep the latest 768 calls")


@case
def any_moment(folder):
    "a process that is killed at any moment leaves at most one torn record, no damage, and a whole trace"
    moments = random.Random(1)
    for turn in range(200 if os.environ.get("TEST_LONG") == "1" else 4):
        own = folder / str(turn)
        with start_busy_rank(record=own, record_kib=64, trace=own / "t-%r.json") as process:
            time.sleep(moments.uniform(0.001, 0.02))
            process.send_signal([signal.SIGKILL, signal.SIGTERM][turn % 2])
        text = report(own)
        expect(text, first="Rank 0 ended abruptly.")
        assert "partial" not in text or text.endswith(f"while it wrote 1 record.\nThe page is {own}/page.html\n"), text
        events = json.loads((own / "t-0.json").read_text())["traceEvents"][1:]
        assert [event["args"]["sequence"] for event in events] == list(range(1, len(events) + 1))


@case
def traces(folder):
    "each communicator has its own trace, the first under the plain name, and _exit leaves them whole"
    assert run(TUTTI, "run", "-n", 4, JOB, "well", 0, 40, trace=folder / "t-%r.json").returncode == 0
    calls = {file.name: len(json.loads(file.read_text())["traceEvents"]) - 1 for file in folder.iterdir()}
    assert [calls.pop(f"t-{rank}.json") for rank in range(4)] == [81] * 4
    assert sorted((name[:4], name[-5:], count) for name, count in calls.items()) == [
        (f"t-{rank}.", ".json", 2) for rank in (0, 0, 1, 1)], calls
    run(TUTTI, "run", "-n", 2, JOB, "_exit", 1, trace=folder / "t-%r.json")
    assert len(json.loads((folder / "t-1.json").read_text())["traceEvents"]) == 5


@case
def shared_trace_name(folder):
    "a trace that another job is writing is left alone"
    with start_busy_rank(trace=folder / "t") as process:
        process.send_signal(signal.SIGSTOP)
        result = run(JOB, "plain", trace=folder / "t")
        process.kill()
    assert result.returncode == 0
    (second,) = folder.glob("t.0.*")
    assert len(json.loads(second.read_text())["traceEvents"]) == 6
    assert json.loads((folder / "t.0").read_text())["traceEvents"]


@case
def refused_folder(folder):
    "a folder that cannot be made, or a limit on a file's size, fails creation with the remedy"
    (folder / "file").touch()
    result = run_job(folder / "file" / "records", 2, "plain")
    assert result.returncode == 9
    expect(result.stdout, "file/records", "Not a directory", "correct TUTTI_RECORD")
    result = run("sh", "-c", 'ulimit -f 100; exec "$0" plain', JOB, record=folder)
    assert result.returncode == 9 and not list(folder.glob("*.tutti"))
    expect(result.stdout, "File too large", "lower TUTTI_RECORD_KIB")


def on_own_disk(folder, options, script):
    """Runs a shell script, which finds the job in $1, the command in $2, and a file system of its own in $0."""
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if run(*mount, f'mount {options} disk "$0"', folder).returncode != 0:
        raise Skipped("this machine does not let the test make a mount namespace")
    return run(*mount, f'mount {options} disk "$0" && {script}', folder, JOB, TUTTI, record=folder)


@case
def full_disk(folder):
    "a full or read-only disk fails creation with the remedy, and one that fills up later harms nothing"
    result = on_own_disk(folder, "-t tmpfs -o size=1m", '"$1" plain; echo "status $? files $(ls "$0")."')
    expect(result.stdout, "No space left on device", "make room", "status 9 files .")
    expect(on_own_disk(folder, "-t tmpfs -o ro", '"$1" plain').stdout, "Read-only file system", "correct TUTTI_RECORD")
    # The trace takes all that the records leave.
    script = 'TUTTI_TRACE=$0/t "$1" plain 0 2000 && df "$0" && python3 -m json.tool "$0/t.0" >/dev/null && "$2" report -o /dev/null'
    expect(on_own_disk(folder, "-t tmpfs -o size=2100k", script).stdout, "100%", "All was well")


@case
def unmapped(folder):
    "on a file system that is not safe to map, the records outlast SIGKILL all the same"
    script = '"$2" run -n 2 --grace-ms 60000 "$1" kill 1; "$2" report -o /dev/null'
    expect(on_own_disk(folder, "-t ramfs", script).stdout, "Rank 1 died.", "barrier #5")


main(at_once=3)
