"""What Tutti adds to `torch.distributed`. The back end itself needs no import: call `init_process_group("tutti")`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from .. import Communicator, Hints, InvalidArgumentError
from .._options import refuse_unknown
from ._members import Members
from ._operations import Operations

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["communicator", "hints"]


@contextlib.contextmanager
def hints(**given: Unpack[Hints]) -> Iterator[None]:
    """Gives hints to the calls of all Tutti's process groups in a `with` block. `prefer` is on unless it is turned off.

    They hold on every thread, so they reach the calls that autograd makes. All ranks give the same.
    """
    refuse_unknown(given, Hints)
    outer = Members.hints
    Members.hints = {"prefer": True, **outer, **given}
    try:
        yield
    finally:
        Members.hints = outer


def communicator(group: dist.ProcessGroup | None = None, device: torch.device | str = "cpu") -> Communicator:
    """The communicator that serves a process group's tensors on `device`, for all that PyTorch has no name for.

    It belongs to the group, so do not close it. A GPU's is made on first use, by all ranks together.
    """
    group = dist.group.WORLD if group is None else group
    where = torch.device(device)
    backend = None if group is None else group._get_backend(where)
    if not isinstance(backend, Operations):
        raise InvalidArgumentError(f'Tutti does not serve this group on {where}; make it with the back end "tutti"')
    return backend.members.communicator(where)
