"""The keywords that every call takes."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from . import _core
from ._arrays import Array, Stream
from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ._memory import Window


class Hints(TypedDict, total=False):
    """What steers the choice of an algorithm. All ranks of a collective give the same."""

    algorithm: str | None
    """"module" or "module/variant". The default is the one with the lowest predicted time."""
    prefer: bool
    """If `algorithm` declines the call, choose another instead of failing."""
    reproducible: bool
    """Reduce in rank order and round once, whatever the count or the position."""
    allow_lossy: bool
    """Let algorithms with inexact results win."""
    max_blocks: int | None
    """The most GPU blocks for the call."""
    params: Mapping[str, object]
    """For the module, which gets each value's `str`."""


class Options(Hints, total=False):
    """How to run one call."""

    stream: Stream
    """The CUDA stream to put it on, in place of the framework's current one."""
    prescale: float | Array | None
    """Multiplies this rank's input to a reduction. An array holds one element; on a GPU, it is read as the call runs."""
    operands: Sequence[Array]
    """A module's extra arrays."""
    window: Window | tuple[Window, Window] | None
    """The window that holds both arrays, or one for `array` and one for `out`. It allows zero-copy algorithms."""


HINTS = frozenset(Hints.__annotations__)
_FLAGS = {"prefer": _core.PREFER, "reproducible": _core.REPRODUCIBLE, "allow_lossy": _core.ALLOW_LOSSY}
_STRUCT_CODES = dict(zip("i8 u8 i16 u16 i32 u32 i64 u64 f16 f32 f64".split(), "bBhHiIqQefd", strict=True))


def refuse_unknown(given: Mapping[str, object], known: type) -> None:
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"there is no keyword {min(unknown)!r}; those here are {', '.join(known.__annotations__)}")


def whole_number(value: Any, name: str, least: int = 0, most: int = 2**31 - 1) -> int:
    if not hasattr(value, "__index__") or not least <= (number := int(value)) <= most:
        raise InvalidArgumentError(f"`{name}` has the value {value!r}; pass an integer from {least} to {most}")
    return number


def pack_hints(hints: Mapping[str, Any]) -> tuple[str, int, int, list[tuple[str, str]]]:
    """The algorithm, the flags, the cap and the parameters, as the extension takes them."""
    flags = max_blocks = 0
    algorithm, params = "", []
    for name, value in hints.items():
        if name not in HINTS or not value:
            continue
        if name == "algorithm":
            algorithm = str(value)
        elif name == "max_blocks":
            max_blocks = whole_number(value, name)
        elif name == "params":
            params = sorted((str(key), str(each)) for key, each in value.items())
        else:
            flags |= _FLAGS[name]
    return algorithm, flags, max_blocks, params


def _encode(factor: Any, dtype: str) -> bytes:
    try:
        if dtype == "bf16":  # The upper half of an f32, rounded to even.
            [bits] = struct.unpack("I", struct.pack("f", factor))
            return struct.pack("H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return struct.pack(_STRUCT_CODES[dtype], factor)
    except (KeyError, OverflowError, struct.error) as error:
        raise InvalidArgumentError(
            f"`prescale` is {factor!r}, of which Tutti makes no {dtype}; pass an array of one such element"
        ) from error


def apply(call: _core.Call, options: Mapping[str, Any]) -> None:
    """Gives the call all its options but the stream, which it needed at its making."""
    call.set_hints(*pack_hints(options))
    if (factor := options.get("prescale")) is not None:
        is_number = isinstance(factor, numbers.Real)
        call.set_prescale(_encode(factor, call.dtype) if is_number else factor, is_number)
    if (operands := options.get("operands")) is not None:
        call.set_operands(list(operands))
    if (window := options.get("window")) is not None:
        send, recv = window if isinstance(window, tuple) else (window, window)
        call.set_windows(send._handle, recv._handle)
