"""Calls that are under way, and calls that start together."""

from __future__ import annotations

import datetime
import time
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _core
from ._calls import Calls
from ._config import seconds_of
from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ._communicator import Communicator


def poll(is_done: Callable[[], bool], seconds: float) -> bool:
    """Asks ever less often, for what the library cannot wait for with a limit."""
    began = time.monotonic()
    while not is_done():
        waited = time.monotonic() - began
        if waited >= seconds:
            return False
        time.sleep(min(waited / 10, 0.005))
    return True


class Request:
    """A call or a group that progresses by itself. Its arrays stay alive until it ends, even if it is dropped."""

    def __init__(self, comms: set[Communicator], calls: tuple[_core.Call, ...], result: Any) -> None:
        self._comms = comms
        self._result = result
        self._handle = _core.Request(calls)
        for comm in comms:
            comm._endpoint.keep(self._handle)

    def done(self) -> bool:
        """Whether it has ended, well or not. This never waits."""
        return self._handle.is_done()

    def wait(self, timeout: float | datetime.timedelta | None = None) -> Any:
        """Returns the call's output array, or a list of them for a group, or raises its error.

        Python's `TimeoutError` after `timeout` seconds leaves the request running.
        """
        if timeout is not None and not poll(self.done, seconds_of(timeout)):
            raise TimeoutError(f"the request has not ended in {seconds_of(timeout)} s; wait again, or abort")
        try:
            self._handle.wait()
        finally:
            for comm in self._comms if self.done() else ():
                comm._endpoint.requests.discard(self._handle)
        return self._result


class Group(Calls[Any]):
    """Calls that are recorded, and start together. Transfers then progress in any order.

        with comm.group() as group:
            group.send(x, right)
            group.recv(y, left)

    The end of the block runs the group, unless it was started or an exception leaves the block. If one of its calls is
    refused, none is made.
    """

    def __init__(self, comm: Communicator) -> None:
        self._recording = _Recording()
        self._recording.comms.add(comm)
        super().__init__(comm._endpoint, self._recording.add)

    def on(self, comm: Communicator) -> Calls[Any]:
        """Records the calls of another communicator in this group."""
        self._recording.comms.add(comm)
        return Calls(comm._endpoint, self._recording.add)

    def run(self) -> None:
        """Makes the calls, and returns when they would if each were made alone."""
        _core.run_together(self._recording.end())

    def start(self) -> Request:
        """Makes the calls, and returns at once."""
        calls = self._recording.end()
        return Request(self._recording.comms, calls, [call.result for call in calls])

    def __enter__(self) -> Group:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None and self._recording.calls is not None:
            self.run()
        self._recording.calls = None


class _Recording:
    """Apart from its group, so that no cycle delays freeing the arrays."""

    def __init__(self) -> None:
        self.comms: set[Communicator] = set()
        self.calls: list[_core.Call] | None = []

    def _open_calls(self) -> list[_core.Call]:
        if self.calls is None:
            raise InvalidArgumentError("the group has ended; make another")
        return self.calls

    def add(self, call: _core.Call) -> Any:
        self._open_calls().append(call)
        return call.result

    def end(self) -> tuple[_core.Call, ...]:
        calls, self.calls = tuple(self._open_calls()), None
        return calls
