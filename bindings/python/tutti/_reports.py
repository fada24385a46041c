"""What a communicator tells about itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from . import _core

Sharing = Literal["none", "one_launch", "separate", "phases"]
_SHARINGS: tuple[Sharing, ...] = ("none", "one_launch", "separate", "phases")


@dataclass(frozen=True)
class Info:
    """Facts about a communicator, as in `tutti_comm_info_t`."""

    rank: int
    size: int
    gpu: int | None
    """The home GPU's number; None on the host."""
    sharing: Sharing
    """How the ranks on this rank's GPU take turns."""
    channels: int
    """The most parallel channels of a call."""
    machine_count: int
    device_bytes: int
    """GPU memory that this rank holds now, windows apart."""
    host_bytes: int
    """Shared and pinned host memory, likewise."""
    network_bytes_sent: int
    network_bytes_received: int
    buffers_in_place: int
    """Arrays of native calls that peers could reach where they lay."""
    buffers_staged: int
    """Those that they could not."""
    newcomers: int
    """How many ranks, the highest, came in by the growth that made the communicator."""

    @staticmethod
    def of(handle: _core.Comm) -> Info:
        rank, size, gpu, sharing, *counts = handle.info()
        return Info(rank, size, gpu if gpu >= 0 else None, _SHARINGS[sharing], *counts)


@dataclass(frozen=True)
class CallInfo:
    """How a collective was run."""

    algorithm: str
    """"module/variant"."""
    kernel: str
    """Empty on the host."""
    channels: int


@dataclass(frozen=True)
class Straggler:
    """A rank that is always late."""

    rank: int
    job_rank: int
    """Its rank in its first communicator."""
    process_id: int
    late_seconds: float
    """How long a rank typically waits for it, each time."""
    lost_share: float
    """The part of their time that the ranks behind it lose, from 0 to 1."""
