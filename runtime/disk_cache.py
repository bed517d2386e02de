"""The module cache on disk: one file for each key, shared between processes.

A file starts with a hash of its key and content, so a damaged or misplaced one is a miss. The
files take at most `MAX_BYTES`, and those used longest ago go first. Trouble with the folder is a
warning, never an error, and only files with our own names are ever removed.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator

from tensmith.runtime import files

MAX_BYTES = 1 << 30
# A process that holds a lock for longer is taken to be stopped, and we compile for ourselves.
LOCK_SECONDS = 300
# A temporary file that is older was left by a process that died while it wrote.
_ABANDONED_SECONDS = 3600
_SEAL_BYTES = hashlib.sha256().digest_size
_ENTRY = r"[0-9a-f]{64}\.tensmith"
_LOCK = r"[0-9a-f]{2}\.tensmith-lock"
_TEMPORARY = re.escape(files.TEMPORARY_PREFIX) + r"[0-9a-f]{16}\.tmp"
_warned: set[str] = set()


def directory() -> str:
    """Return the cache's folder: `TENSMITH_CACHE_DIR`, or else the user's cache folder."""
    if chosen := os.environ.get("TENSMITH_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_dir("tensmith", appauthor=False)


def _seal(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _read(path: str, key: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            seal, data = file.read(_SEAL_BYTES), file.read()
    except OSError:
        return None
    if seal != _seal(key, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def _warn(folder: str, error: OSError) -> None:
    if folder not in _warned:
        _warned.add(folder)
        warnings.warn(
            f"tensmith cannot write to its cache folder {folder} ({error.strerror}), so modules "
            "are kept in memory only; set TENSMITH_CACHE_DIR to a folder that it can write to",
            RuntimeWarning,
            stacklevel=2,
        )


def _make(folder: str) -> None:
    os.makedirs(folder, mode=0o700, exist_ok=True)


@contextlib.contextmanager
def _locked(folder: str, key: str) -> Iterator[None]:
    """Hold the lock of `key` if that is possible. The system frees it if this process dies."""
    import filelock

    # Keys share 256 locks, since a lock file cannot be removed safely while others may want it.
    lock = filelock.FileLock(os.path.join(folder, f"{key[:2]}.tensmith-lock"))
    try:
        with contextlib.suppress(OSError, NotImplementedError):
            _make(folder)
            lock.acquire(timeout=LOCK_SECONDS, poll_interval=0.02)
        yield
    finally:
        lock.release(force=True)


def fetch(key: str, build: Callable[[], bytes]) -> tuple[bytes, bool]:
    """Return the data of `key`, and whether it was stored already. Otherwise `build` makes it."""
    folder = directory()
    path = os.path.join(folder, f"{key}.tensmith")
    if (data := _read(path, key)) is not None:
        return data, True
    with _locked(folder, key):
        if (data := _read(path, key)) is not None:
            return data, True
        data = build()
        try:
            _make(folder)
            files.write_atomically(path, _seal(key, data) + data, durable=False)
        except OSError as error:
            # Another process that clears the cache just now is no trouble with the folder.
            if not (isinstance(error, FileNotFoundError) and os.path.isdir(folder)):
                _warn(folder, error)
    _trim()
    return data, False


def _listing(pattern: str) -> list[tuple[float, int, str]]:
    """Return the time, size and path of each file whose name matches, oldest first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(directory()) as entries:
        for entry in entries:
            if re.fullmatch(pattern, entry.name):
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    found.append((status.st_mtime, status.st_size, entry.path))
    return sorted(found)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _trim() -> None:
    kept = 0
    for modified, size, path in reversed(_listing(f"{_ENTRY}|{_TEMPORARY}")):
        kept += size
        abandoned = path.endswith(".tmp") and modified < time.time() - _ABANDONED_SECONDS
        if kept > MAX_BYTES or abandoned:
            _remove(path)


def usage() -> tuple[int, int]:
    """Return the number of stored modules, and their bytes."""
    entries = _listing(_ENTRY)
    return len(entries), sum(size for _, size, _ in entries)


def clear() -> None:
    """Remove our files, and leave whatever else the folder holds."""
    for _, _, path in _listing(f"{_ENTRY}|{_LOCK}|{_TEMPORARY}"):
        _remove(path)
