#!/usr/bin/env python3
"""The page in a real browser."""

import os

import records
from browser import CHROMIUM, Browser
from records import MS, SECOND, Process
from support import Skipped, case, expect, main, report, run_job

MARKUP = """</script></title><img src=x onerror=alert(1)><!--'"&amp;\\"""


def browser():
    if CHROMIUM is None:
        raise Skipped("chromium is not installed")
    if os.environ.get("SANITIZED"):
        raise Skipped("the page is the same under a sanitizer")
    return Browser()


def point_at(page, chart, x, y):
    """Takes expressions for a place on a chart. Returns that place in the window, and its colour."""
    place = page.value(f"""{{
        const chart = charts[{chart}];
        chart.canvas.scrollIntoView();
        const [x, y, box] = [{x}, {y}, chart.canvas.getBoundingClientRect()];
        const [r, g, b] = chart.canvas.getContext('2d').getImageData(x, y, 1, 1).data;
        [box.left + x, box.top + y, '#' + (r << 16 | g << 8 | b).toString(16).padStart(6, '0')] }}""")
    page.mouse("Moved", *place[:2])
    return place


def point_at_call(page, rank, time):
    return point_at(page, 0, f"chart.xOf({time // 100})", f"chart.top + {rank + 0.5} * chart.rowHeight")


def color(page, name):
    return page.value(f"palette().{name}")


def write_large_job(folder, size, calls):
    """Eight ranks a machine, whose clocks differ. Every 10 ms they make an all-reduce, to which rank 137 is 6 ms late."""
    for rank in range(size):
        machine = rank // 8
        process = Process(rank, size, host=b"node%d" % machine, boot=machine, wall_error=machine * 40 * MS)
        for number in range(1, calls + 1):
            start = (10 + 10 * number) * MS
            process.call(number, start + (6 * MS if rank == 137 else 0), start + 7 * MS, 4096 << number % 4 * 4)
            if rank != 137 and number == calls:
                process.waits(start + 8 * MS, {137 if rank == 138 else (rank - 1) % size: 6 * MS * calls})
        process.end((20 + 10 * calls) * MS)
        process.write(folder)


@case
def many_ranks(folder):
    "the page of 256 ranks names the slow one, draws it, and answers the mouse"
    with browser() as page:
        write_large_job(folder, 256, 40)
        report(folder)
        page.open(folder / "page.html")
        assert page.text("h1") == "Rank 137 was slow"
        expect(page.text("#facts"), "256 ranks", "32 machines", "10,240 calls")
        assert page.value("[...document.querySelectorAll('section')].every(one => one.scrollWidth <= one.clientWidth)")
        expect(page.text("#waits tr:nth-child(2)"), first="Rank 137")
        assert page.value("document.querySelectorAll('#bandwidth tr').length") == 1 + 4
        assert page.value("document.documentElement.scrollWidth <= innerWidth && byId('timeline').offsetHeight < 600")

        waiting = 203 * MS
        assert point_at_call(page, 137, waiting)[2] == color(page, "idle")
        x, y, shade = point_at_call(page, 200, waiting)
        assert shade == color(page, "wait")
        expect(page.text("#tip"), "all_reduce #19", "waiting for the last rank", first="Rank 200 (process 4200 on node25)")

        whole = page.value("charts[0].to - charts[0].from")
        for kind, offset in [("Pressed", -20), ("Moved", 20), ("Released", 20)]:
            page.mouse(kind, x + offset, y)
        assert page.value("charts[0].to - charts[0].from") < whole / 10
        assert point_at_call(page, 137, waiting + 3_500_000)[2] == color(page, "call")

        shade = point_at(page, 1, "chart.left + 137.5 * chart.cell", "chart.top + 138.5 * chart.cell")[2]
        assert shade != color(page, "idle")
        assert not page.complaints(), page.complaints()


@case
def markup(folder):
    "markup in the names of programs, machines, calls and files, and in errors, stays text"
    with browser() as page:
        raw = MARKUP.encode()
        for rank in range(2):
            process = Process(rank, 3, host=raw, program=raw + b"\xff\x1b\xe2\x80\xa8", machine=raw, how=b"<b>split")
            process.call(1, 20 * MS, 400 * MS, 4096, names=b"<i>all</i>\0</script><u>ring")
            process.add(records.FAILURE, 500 * MS, 5, raw)
            process.waits(500 * MS, {1 - rank: MS})
            process.end(SECOND)
            process.write(folder)
        (folder / "<img src=x onerror=alert(2)>.tutti").touch()
        expect(report(folder), MARKUP)
        page.open(folder / "page.html")
        assert page.value("document.querySelectorAll('img, u, #communicators b, th i, script').length") == 2
        assert page.text("#program") == MARKUP + r"\xff\x1b\u2028"
        expect(page.value("document.title"), MARKUP)
        expect(page.text("#verdict .error"), MARKUP)
        expect(page.text("#waits"), MARKUP)
        expect(page.text("#gaps"), "<img src=x onerror=alert(2)>.tutti")
        expect(page.text("#bandwidth"), "<i>all</i>", "</script><u>ring")
        expect(page.text("#communicators"), "<b>split")
        point_at_call(page, 1, 100 * MS)
        expect(page.text("#tip"), MARKUP, "<i>all</i> #1", "</script><u>ring")
        assert not page.complaints(), page.complaints()

        # Likewise from a real job, in a narrow window.
        run_job(folder / "real", 3, "kill", 1, machine=MARKUP)
        report(folder / "real")
        page.open(folder / "real" / "page.html", width=420)
        expect(page.text("#verdict"), MARKUP, first="Rank 1 died")
        page.value("document.querySelectorAll('button').forEach(button => button.click())")
        assert page.value("document.documentElement.scrollWidth <= innerWidth && !document.querySelector('img')")
        assert not page.complaints(), page.complaints()


@case
def bounded(folder):
    "the page of more ranks and calls than it can show stays small, keeps the slow rank, and says what it leaves out"
    if os.environ.get("TEST_LONG") != "1":
        raise Skipped("it needs TEST_LONG=1")
    with browser() as page:
        write_large_job(folder, 4096, 200)
        report(folder)
        assert (folder / "page.html").stat().st_size < 3 << 20
        page.open(folder / "page.html")
        assert page.text("h1") == "Rank 137 was slow"
        expect(page.text("#timeline-note"), "1024 of 4096 ranks")
        assert not page.complaints(), page.complaints()


if __name__ == "__main__":
    main(at_once=1)
