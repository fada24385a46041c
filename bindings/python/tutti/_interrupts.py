"""Ends the main thread's wait at Ctrl-C, with no signal handler of Tutti's.

Python runs its handlers only once the main thread is back from the library, but it writes each signal's number to the
*wakeup fd* at once. A thread listens there, and aborts the communicators for which the main thread waits. The kernel
stamps each number with its time, so a Ctrl-C that the program has already caught never ends a later wait.
"""

import contextlib
import functools
import os
import signal
import socket
import struct
import threading
from collections.abc import Callable

from . import _core

_SO_TIMESTAMPNS = 35  # Linux's; the socket module lacks it.
_TIMESPEC = struct.Struct("ll")


class _Listener:
    def __init__(self) -> None:
        self.heard, self.told = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.heard.setblocking(True)
        self.heard.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.told.setblocking(False)
        self.lock = threading.Lock()
        self.lender_copy = -1  # For passing signals on, since the lender may close its own at any time.
        threading.Thread(target=self.serve, name="tutti-interrupts", daemon=True).start()

    def serve(self) -> None:
        while True:
            number, [(_, _, stamp)], _, _ = self.heard.recvmsg(1, socket.CMSG_SPACE(_TIMESPEC.size))
            with self.lock, contextlib.suppress(OSError):
                if self.lender_copy >= 0:
                    os.write(self.lender_copy, number)
            if number[0] == signal.SIGINT:
                seconds, nanoseconds = _TIMESPEC.unpack(stamp)
                raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
                _core.hear_interrupt(seconds * 10**9 + nanoseconds, raises)


_listener: _Listener | None = None


def listen() -> Callable[[], object] | None:
    """Takes the wakeup fd. If it was another's, as an event loop's, the result gives it back after the wait.

    That is no Python function, in which the handler of a pending signal would run first.
    """
    global _listener
    own = _listener = _listener or _Listener()
    lender = signal.set_wakeup_fd(own.told.fileno(), warn_on_full_buffer=False)
    is_borrowed = lender not in (-1, own.told.fileno())
    with own.lock:
        if own.lender_copy >= 0:
            os.close(own.lender_copy)
        own.lender_copy = os.dup(lender) if is_borrowed else -1
    return functools.partial(signal.set_wakeup_fd, lender) if is_borrowed else None


def _leave_parent() -> None:
    """A forked child's signals are not its parent's."""
    global _listener
    if _listener is not None:
        previous = signal.set_wakeup_fd(-1)
        if previous != _listener.told.fileno():
            signal.set_wakeup_fd(previous)
        _listener.told.close()
        _listener.heard.close()
    _listener = None
    _core.set_main_thread(threading.get_ident())


def watch_main_thread() -> None:
    _core.set_main_thread(threading.main_thread().ident or 0)
    os.register_at_fork(after_in_child=_leave_parent)
