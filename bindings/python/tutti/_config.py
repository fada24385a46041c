"""How a communicator is created."""

from __future__ import annotations

import datetime
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from . import _arrays, _core
from ._errors import InvalidArgumentError, ModuleError, UnsupportedError
from ._installation import installed_modules, skip_module
from ._options import refuse_unknown, whole_number

Device: TypeAlias = Any
""""cpu", "cuda", "cuda:1", a GPU's number, or a device of PyTorch or CuPy."""

HOST = -1
NO_KERNELS = (
    "this Tutti was built without nvcc, for the host alone; install it again with the CUDA toolkit's nvcc on PATH"
)
_MOST_MILLISECONDS = 2**31 - 1


class Config(TypedDict, total=False):
    """The keywords of all that makes a communicator. A child inherits what it is not given."""

    device: Device
    """Where this rank's calls run. The default is the GPU of the thread's CUDA context, and the host if it has none."""
    timeout: float | datetime.timedelta | None
    """Seconds without progress after which a call fails, or `math.inf`. Default: TUTTI_TIMEOUT_MS, or 30 minutes."""
    max_channels: int | None
    """The most parallel channels (on a GPU, blocks) of a call. The smallest that a rank gives applies."""
    settings: Mapping[str, object]
    """Overrides of the environment, such as `{"TUTTI_ALGORITHM": "ring"}`."""
    modules: Sequence[str | os.PathLike[str]]
    """Files and folders of modules, beside the bundled ones, the installed ones and those on TUTTI_MODULE_PATH."""


def ordinal_of(device: Device) -> int:
    """The GPU's number, or HOST."""
    kind, colon, number = str(getattr(device, "id", device)).partition(":")
    if kind == "cpu":
        return HOST
    if kind != "cuda":
        number = "" if colon else kind
    elif not colon:
        number = str(_arrays.current_gpu())
    if not number.isdecimal():
        raise InvalidArgumentError(f'`device` is {device!r}; pass "cpu", "cuda", "cuda:N" or a GPU\'s number')
    if not _core.HAS_KERNELS and "TUTTI_CUDA_DRIVER" not in os.environ:  # Another driver may need no kernels.
        raise UnsupportedError(NO_KERNELS)
    return whole_number(int(number), "device")


def seconds_of(timeout: float | datetime.timedelta) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not seconds > 0:
        raise InvalidArgumentError(f"`timeout` is {timeout!r}; pass more than 0 seconds")
    return seconds


def milliseconds_of(timeout: float | datetime.timedelta | None) -> int | None:
    """0 for the default, and None for more than the library counts."""
    if timeout is None:
        return 0
    milliseconds = seconds_of(timeout) * 1000
    return math.ceil(milliseconds) if milliseconds <= _MOST_MILLISECONDS else None


def load_modules(config: Config) -> _core.Registry:
    registry = _core.Registry()
    installed = installed_modules()
    for path in installed:
        try:
            registry.add(os.fsencode(path))
        except ModuleError as error:
            skip_module(path, error)
    modules = config.get("modules", ())
    if isinstance(modules, str | os.PathLike):
        raise InvalidArgumentError("`modules` is one path; pass a list of them")
    # The registry has read the environment's, and takes the setting's place.
    from_setting = str(config.get("settings", {}).get("TUTTI_MODULE_PATH", "")).split(":")
    paths: list[str | os.PathLike[str]] = [*filter(None, from_setting), *modules]
    for given in paths:
        if os.path.realpath(given) not in installed:
            registry.add(os.fsencode(given))
    return registry


def names_modules(config: Config) -> bool:
    return "modules" in config or "TUTTI_MODULE_PATH" in config.get("settings", {})


def pack(config: Config, registry: _core.Registry | None = None) -> _core.Config:
    refuse_unknown(config, Config)
    device = config.get("device")
    return _core.Config(
        None if device is None else ordinal_of(device),
        milliseconds_of(config.get("timeout")),
        whole_number(config.get("max_channels") or 0, "max_channels"),
        registry,
        [(str(name), str(value)) for name, value in config.get("settings", {}).items()],
    )


def create_id(*, settings: Mapping[str, object] | None = None) -> bytes:
    """Opens a rendezvous in this process, which must live until every rank has joined.

    The id serves one communicator. It holds a secret, so send it only to the job's ranks.
    """
    return _core.create_id(pack({"settings": settings or {}}))
