"""How a group's ranks come by one id, through a store that may hold the keys of earlier groups.

A store outlives its groups, whose names repeat, and torchrun's outlives its workers. Ranks share no count of those
lives: a node that joins, or that restarts for another's failure, counts differently. So each rank draws a ticket that
nobody has had, and rank 0 answers all open tickets until every rank has signed for its id.
"""

from __future__ import annotations

import datetime

import torch.distributed as dist

from .. import create_id
from .._requests import poll


def _absent(ranks: list[int], device: str) -> dist.DistStoreError:
    remedy = "make it on all its ranks" if device == "cpu" else "all must make its first call there, or pass `device_id`"
    return dist.DistStoreError(f"the ranks {ranks} have not begun to use this group on {device} in time; {remedy}")


def _hand_out(store: dist.Store, size: int, timeout: datetime.timedelta, device: str) -> bytes:
    id, meeting = create_id(), store.add("meetings", 1)
    receipts = {rank: f"receipt/{meeting}/{rank}" for rank in range(1, size)}

    def serve() -> bool:
        answered, drawn = store.add("answered", 0), store.add("drawn", 0)
        for ticket in range(answered + 1, drawn + 1):
            store.set(f"answer/{ticket}", f"{meeting} {id.hex()}")
        store.add("answered", drawn - answered)
        return bool(store.check(list(receipts.values())))

    if receipts and not poll(serve, timeout.total_seconds()):
        raise _absent([rank for rank, receipt in receipts.items() if not store.check([receipt])], device)
    return id


def _collect(store: dist.Store, rank: int, timeout: datetime.timedelta, device: str) -> bytes:
    answer = f"answer/{store.add('drawn', 1)}"
    try:
        store.wait([answer], timeout)
    except dist.DistStoreError as error:
        raise _absent([0], device) from error
    meeting, id = store.get(answer).decode().split()
    store.set(f"receipt/{meeting}/{rank}", "")
    return bytes.fromhex(id)


def share_id(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta, device: str) -> bytes:
    """No rank asks again before all have this id, since it first makes a communicator with them."""
    # A rank that is early for a larger group of the same name must not get this one's id.
    own = dist.PrefixStore(f"tutti/{size}/{device.partition(':')[0]}", store)
    return _hand_out(own, size, timeout, device) if rank == 0 else _collect(own, rank, timeout, device)
