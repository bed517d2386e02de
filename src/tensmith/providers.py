"""The few things that a lower folder takes from a higher one, which it may not import.

`tensmith/__init__.py` registers where each is. It is imported when it is first asked for.
"""

from __future__ import annotations

import functools
from typing import Any

_HOMES: dict[str, str] = {}


def register(role: str, home: str) -> None:
    """Say that `home`, written `module:name`, fills `role`."""
    _HOMES[role] = home


@functools.cache
def provider(role: str) -> Any:
    """Return what was registered for `role`."""
    import pkgutil

    return pkgutil.resolve_name(_HOMES[role])
