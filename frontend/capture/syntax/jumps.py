"""The variables through which converted code does `continue`, `break` and `return`."""

from __future__ import annotations

import enum

# Every name that the rewriting adds starts so.
PREFIX = "_ts_"
JUMP, RESULT = PREFIX + "jump", PREFIX + "result"


class Jump(enum.IntEnum):
    """The values of `JUMP`: the statement that is under way, and skips those after it."""

    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
