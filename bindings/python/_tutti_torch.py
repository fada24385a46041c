"""PyTorch's entry points. They stand outside the package, so that `import torch` loads nothing of Tutti."""

from typing import Any


def _create(options: Any, _backend_options: Any) -> Any:
    from tutti.torch._backend import create

    return create(options)


def register() -> None:
    """Makes "tutti" a name that `init_process_group` knows."""
    import torch.distributed as dist

    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])


def on_import() -> None:
    """Runs in every `import torch`. From 2.14, PyTorch calls `register` itself, when it needs to."""
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "_ensure_backend_registered"):
        register()
