"""Writing a file so that a reader, or a crash, sees either the old content or the whole new one."""

from __future__ import annotations

import contextlib
import errno
import os
import stat

TEMPORARY_PREFIX = ".tensmith-"


def write_atomically(path: str | os.PathLike[str], data: bytes, *, durable: bool = True) -> None:
    """Replace `path`, or what it links to, with `data`. `durable` survives a power cut too."""
    real = os.path.realpath(path)
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if mode is not None and not stat.S_ISREG(mode):
        # A device or a pipe has no old content to keep, and must not be replaced by a file.
        with open(path, "wb") as file:
            file.write(data)
        return
    temporary = os.path.join(os.path.dirname(real), f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, real)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def check_destination(path: str | os.PathLike[str]) -> None:
    """Raise now, and not after a long compile, if `path` is plainly no place for a file."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise FileNotFoundError(errno.ENOENT, "No such folder", os.path.dirname(path))
