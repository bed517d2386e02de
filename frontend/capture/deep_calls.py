"""Room on Python's stack for converted code, where a call takes several frames in place of one.

A recursion that plain tracing has room for then still fits. The limit is the process's, so it is
raised while any thread traces.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

FRAMES_PER_CALL = 4


class _Limit:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.traces = 0
        self.usual = 0


_limit = _Limit()


@contextlib.contextmanager
def more_frames() -> Iterator[None]:
    with _limit.lock:
        if not _limit.traces:
            _limit.usual = sys.getrecursionlimit()
            sys.setrecursionlimit(min(FRAMES_PER_CALL * _limit.usual, 2**31 - 1))
        _limit.traces += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.traces -= 1
            if not _limit.traces:
                sys.setrecursionlimit(_limit.usual)
