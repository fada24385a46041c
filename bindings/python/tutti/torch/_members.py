"""The communicators and streams behind one process group."""

from __future__ import annotations

import datetime
import os
import threading
from typing import ClassVar

import torch
import torch.distributed as dist

from .. import Communicator, Hints, InvalidArgumentError, create_id
from ._work import HostWorks, Queue


class Members:
    """This rank's place in a process group: a communicator on the host, and one on its GPU once that is known."""

    hints: ClassVar[Hints] = {}

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self._store = store
        self._lock = threading.Lock()
        self._streams: dict[Queue, torch.cuda.Stream] = {}
        self.host_works = HostWorks()
        self.on_gpu: Communicator | None = None
        self.on_host = self._join("cpu")

    def _join(self, device: str) -> Communicator:
        # A store outlives its groups, whose names repeat, and torchrun's outlives its workers. An id serves only once.
        prefix = f"tutti/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{device.partition(':')[0]}"
        key = f"{prefix}/id/{self._store.add(f'{prefix}/joins/{self.rank}', 1)}"
        if self.rank == 0:
            self._store.set(key, create_id().hex())
        try:
            self._store.wait([key], self.timeout)
        except dist.DistStoreError as error:
            raise dist.DistStoreError(
                f"rank 0 has not begun to use this group on {device}. All ranks take part in its first call there, "
                "unless init_process_group was given a `device_id`"
            ) from error
        id = bytes.fromhex(self._store.get(key).decode())
        return Communicator(id, self.rank, self.size, device=device, timeout=self.timeout)

    def communicator(self, device: torch.device) -> Communicator:
        if device.type == "cpu":
            return self.on_host
        name = f"cuda:{torch.cuda.current_device()}" if device == torch.device("cuda") else str(device)
        with self._lock:
            if self.on_gpu is None:
                self.on_gpu = self._join(name)
        if name != self.on_gpu.device:
            raise InvalidArgumentError(
                f"the tensor is on {name}, but this rank has used the group on {self.on_gpu.device}; move it there"
            )
        return self.on_gpu

    def stream(self, queue: Queue, device: torch.device) -> torch.cuda.Stream:
        """Each queue has a stream of its own, so that a send never waits behind a receive."""
        if queue not in self._streams:
            self._streams.setdefault(queue, torch.cuda.Stream(device))
        return self._streams[queue]

    def abort(self) -> None:
        for comm in filter(None, (self.on_gpu, self.on_host)):
            comm.abort()

    def close(self) -> None:
        try:
            if self.on_gpu is not None:
                self.on_gpu.close()
        finally:
            try:
                self.on_host.close()
            finally:
                self.host_works.close()
