"""Defining every primitive, for a process that meets one by name: in an artifact, or a pickle."""

import importlib
import pkgutil

_FOLDERS = ("primitives", "control", "library")


def load() -> None:
    """Import each module that may define a primitive."""
    for folder in _FOLDERS:
        package = importlib.import_module(f"tensmith.frontend.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
