"""Where this installation and its modules are."""

import functools
import os
import warnings
from pathlib import Path

PREFIX = Path(__file__).parent
"""The folder with Tutti's `bin`, `lib` and `include`, for building programs and modules against it."""


def skip_module(name: str, error: Exception) -> None:
    """One vendor's broken package should not stop jobs that do not need it."""
    warnings.warn(
        f"the Tutti module {name} is left out ({error}); install its package again, or remove it", stacklevel=2
    )


@functools.cache
def _entry_point_paths() -> list[str]:
    from importlib.metadata import entry_points  # It takes longer to import than all of Tutti.

    paths = []
    for entry in entry_points(group="tutti.modules"):
        try:
            paths.append(os.path.realpath(os.fsdecode(entry.load())))
        except Exception as error:
            skip_module(entry.value, error)
    return paths


def installed_modules() -> list[str]:
    """The files and folders that packages name in the group `tutti.modules`, but for those on TUTTI_MODULE_PATH."""
    named = {os.path.realpath(path) for path in os.environ.get("TUTTI_MODULE_PATH", "").split(":") if path}
    return [path for path in _entry_point_paths() if path not in named]
