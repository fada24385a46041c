"""Writes flight records from their description in docs/records.md, for jobs that a test cannot really run."""

import struct
from pathlib import Path

PROCESS, EXIT, DROPPED, BIRTH, JOIN, FAILURE, END, STATE, WAITS, CALL = range(1, 11)
OPEN, DONE, FAILED, ENQUEUED, CAPTURED = range(5)
PEER_LOST = 8
MS = 1_000_000
SECOND = 1000 * MS


def checksum(record: bytes) -> int:
    words = list(struct.unpack(f"<{len(record) // 8}Q", record))
    words[0] >>= 32
    h = 0
    for word in words:
        h = (h ^ word) * 0x9E3779B97F4A7C15 % 2**64
        h ^= h >> 29
    return h >> 32 | 1


class Process:
    """A process with one rank, in a communicator that all its ranks join between 0 and 10 ms of the true time."""

    def __init__(self, rank, size, host=b"node", program=b"train", boot=0, wall_error=0, gpu=-1, **birth):
        self.records = []
        self.name = f"{rank}.tutti"
        self.zero = 1000 * SECOND + boot * 77 * SECOND
        wall = 1_800_000_000 * SECOND + wall_error
        facts = struct.pack("<qQQ16x64s128s", wall, boot + 1, rank + 1, host, program)
        self.add(PROCESS, 0, 4000 + rank, facts, key=0)
        texts = birth.get("how", b"create"), birth.get("machine", b""), b"192.0.2.1:29500"
        self.add(BIRTH, 0, rank, struct.pack("<iIi12x16s64s64s", size, 0, gpu, *texts))
        self.add(JOIN, 10 * MS, 0, struct.pack("<Q", 0xC0FFEE))

    def add(self, kind, time, value=0, fields=b"", key=1):
        cells = (24 + len(fields) + 63) // 64
        record = (struct.pack("<IHHIiq", 0, kind, cells, key, value, self.zero + time) + fields).ljust(64 * cells, b"\0")
        self.records.append(struct.pack("<I", checksum(record)) + record[4:])

    def call(self, number, begin, end, size, outcome=DONE, names=b"all_reduce\0ring/pipelined", op=0):
        fields = struct.pack("<QQqQQIBbbx56s", number, number, self.zero + end, size // 4, size, 7, outcome, 10, op, names)
        self.add(CALL, begin, -1, fields)

    def waits(self, time, peers):
        listed = b"".join(struct.pack("<iIQ", peer, 10, length) for peer, length in peers.items())
        self.add(WAITS, time, len(peers), struct.pack("<Q", sum(peers.values())) + listed)

    def end(self, time):
        self.add(END, time)
        self.add(EXIT, time, key=0)

    def __bytes__(self):
        body = b"".join(self.records)
        return struct.pack("<8sQQ40x", b"TUTTIREC", 1, 64 + len(body)) + body

    def write(self, folder: Path):
        (folder / self.name).write_bytes(bytes(self))
