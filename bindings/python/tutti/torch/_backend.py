"""Where the operations plug into PyTorch: as a `Backend`, or in older releases as a whole `ProcessGroup`."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend

from ._members import Members
from ._operations import Operations

# Python can make a `Backend` from 2.14, but until 2.16 the `is_completed` of its works is never true.
_HAS_BACKENDS = torch.__version__ >= "2.14.0a0"
_HAS_WHOLE_BACKENDS = torch.__version__ >= "2.16.0a0"


class TuttiBackend(Operations, Backend):
    def __init__(self, members: Members) -> None:
        Backend.__init__(self, members.rank, members.size)
        self.members = members
        self._options = Backend.Options("tutti", members.timeout)

    @property
    def options(self) -> Any:
        return self._options

    @property
    def supports_coalescing(self) -> bool:
        return True

    @property
    def supports_splitting(self) -> bool:
        """DeviceMesh splits groups that have a `device_id`."""
        return True

    def split(self, store: dist.Store, ranks: list[int], options: Any) -> TuttiBackend | None:
        if self.members.rank not in ranks:
            return None
        child = TuttiBackend(Members(store, ranks.index(self.members.rank), len(ranks), options._timeout))
        if self.members.on_gpu is not None:
            child.eager_connect_single_device(torch.device(self.members.on_gpu.device))
        return child

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group's members meet through the store, so other ranks have nothing to do."""


class TuttiProcessGroup(Operations, dist.ProcessGroup):
    # Only so does PyTorch tell it of a `device_id`. It splits no group that it has not bound to one itself.
    supports_splitting = True

    def __init__(self, members: Members) -> None:
        dist.ProcessGroup.__init__(self, members.rank, members.size)
        self.members = members
        self.eager_device: torch.device | None = None
        self._name = self._description = ""
        if _HAS_BACKENDS:  # For PyTorch's C++, such as its flight recorder.
            backend = TuttiBackend(members)
            self._set_default_backend(self.BackendType.CUSTOM)
            for device in self._device_types:
                self._register_backend(device, self.BackendType.CUSTOM, backend)
        if isinstance(world := dist.group.WORLD, TuttiProcessGroup) and world.eager_device is not None:
            self.eager_connect_single_device(world.eager_device)

    def eager_connect_single_device(self, device: torch.device) -> None:
        self.eager_device = device
        super().eager_connect_single_device(device)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group's members meet through the store, so other ranks have nothing to do."""

    # PyTorch keeps all this in a group's `Backend`, which Python cannot always provide.
    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    def _get_backend_name(self) -> str:
        return "tutti"

    def _start_coalescing(self, device: torch.device) -> None:
        self.start_coalescing()

    def _end_coalescing(self, device: torch.device) -> Any:
        return self.end_coalescing()

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _shares_group(options: Any) -> bool:
    """Whether the group is to have another back end for other devices, as in "cpu:tutti,cuda:nccl"."""
    group = options.process_group
    return bool(group._device_types) or group._get_backend_name() != "custom"


def create(options: Any) -> TuttiBackend | TuttiProcessGroup:
    members = Members(options.store, options.group_rank, options.group_size, options.timeout)
    if _HAS_WHOLE_BACKENDS or (_HAS_BACKENDS and _shares_group(options)):
        return TuttiBackend(members)
    return TuttiProcessGroup(members)
