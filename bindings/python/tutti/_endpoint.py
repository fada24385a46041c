"""A rank's end of a communicator, as its calls see it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arrays, _core, _options
from ._arrays import host_types
from ._config import HOST, NO_KERNELS
from ._errors import InvalidArgumentError, SlowPathWarning
from ._reports import Info


class Endpoint:
    """Makes calls ready, and keeps alive what the library may still touch. It refers to nothing that refers to it."""

    def __init__(self, handle: _core.Comm, registry: _core.Registry) -> None:
        self.handle = handle
        self.registry = registry
        self.patterns = registry.patterns()
        info = Info.of(handle)
        self.rank, self.size = info.rank, info.size
        self.gpu = HOST if info.gpu is None else info.gpu
        self.hints: Mapping[str, Any] = {}
        self.loans: set[object] = set()
        self.requests: set[_core.Request] = set()
        self._next_sweep = 0
        self._has_warned = False

    def prepare(
        self, shape: str, array: object, out: object, op: str, root: int, options: Mapping[str, Any], *more: object
    ) -> _core.Call:
        """`more` are the call's other arrays."""
        # PyTorch's tensors have one type for all devices.
        is_on_host = (type(array) in host_types or getattr(array, "is_cpu", False)) and (
            type(out) in host_types or getattr(out, "is_cpu", False)
        )
        if is_on_host and not more and (not options or options.keys() <= _options.HINTS):
            call = _core.Call(self.handle, shape, array, out, op, root, None)
            if options or self.hints:
                call.set_hints(*_options.pack_hints(self.with_hints(options)))
            return call
        _options.refuse_unknown(options, _options.Options)
        stream, holds_caller = self._order([array, out, *more, *options.get("operands", ())], options)
        call = _core.Call(self.handle, shape, array, out, op, root, stream)
        call.holds_caller = holds_caller
        if self.hints or options.keys() - {"stream"}:
            _options.apply(call, self.with_hints(options))
        return call

    def with_hints(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Adds the communicator's hints. That its algorithm may decline says nothing of one that the call names."""
        if not self.hints:
            return options
        return {**self.hints, **({"prefer": False} if "algorithm" in options else {}), **options}

    def _order(self, arrays: Sequence[object], options: Mapping[str, Any]) -> tuple[int | None, bool]:
        """The call's stream, and whether the caller must wait for it since an array might be used or freed sooner."""
        places = [(array, _arrays.gpu_of(array)) for array in arrays if array is not None]
        if (factor := options.get("prescale")) is not None and (gpu := _arrays.gpu_of(factor)) is not None:
            places.append((factor, gpu))
        gpus = {gpu for _, gpu in places if gpu is not None}
        has_host_arrays = any(gpu is None for _, gpu in places)
        if gpus and self.gpu == HOST:
            self._warn_of_staging()
        if (named := options.get("stream")) is not None:
            return _arrays.handle_of(named), has_host_arrays
        if not gpus:
            return None, False
        if len(gpus) > 1 or self.gpu not in (*gpus, HOST):
            raise InvalidArgumentError(
                f"the arrays are on the GPUs {sorted(gpus)}, and a stream orders only the rank's own; move them, or "
                "create the communicator with that `device`"
            )
        stream, orders_all = _arrays.current_stream((array for array, gpu in places if gpu is not None), gpus.pop())
        return stream, stream is not None and (has_host_arrays or not orders_all)

    def _warn_of_staging(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            remedy = 'create it with `device="cuda:N"`' if _core.HAS_KERNELS else NO_KERNELS
            message = f"this communicator runs on the host, so it copies GPU arrays there and back: {remedy}"
            warnings.warn(message, SlowPathWarning, stacklevel=5)

    def keep(self, request: _core.Request) -> None:
        """Its caller may drop it. Those that have ended go from time to time, at a constant cost a request."""
        if len(self.requests) >= self._next_sweep:
            for kept in list(self.requests):
                if kept.is_done():
                    self.requests.discard(kept)
            self._next_sweep = 2 * len(self.requests)
        self.requests.add(request)

    def close(self) -> None:
        try:
            self.handle.close()
        finally:
            self.requests.clear()
            self.loans.clear()
