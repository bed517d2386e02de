"""The artifact as a file: an IREE module, which is a zip archive, with our members appended.

The archive's comment ends the file, and holds a SHA-256 of every byte before the hash. Nothing is
parsed until that has been checked.
"""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from collections.abc import Mapping

from tensmith.errors import ArgumentError, ArtifactError

MANIFEST = "tensmith/manifest.json"
GRAPHS = "tensmith/graphs.json"
CONSTANTS = "tensmith/constants.bin"
# The other members are not compressed, so the size of the file bounds them.
LIMITS = {MANIFEST: 1 << 24, GRAPHS: 1 << 29}
_MARK = b"tensmith sha256:"
_HASH_LENGTH = 64
_TRAILER_LENGTH = len(_MARK) + _HASH_LENGTH


def pack(module: bytes, members: Mapping[str, bytes]) -> bytes:
    """Return the file that is `module` with `members` added. Equal input gives equal bytes."""
    buffer = io.BytesIO(module)
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, data in members.items():
            method = zipfile.ZIP_DEFLATED if name == GRAPHS else zipfile.ZIP_STORED
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o644 << 16
            archive.writestr(info, data, method)
        archive.comment = _MARK + bytes(_HASH_LENGTH)
    return seal(buffer.getvalue())


def seal(data: bytes) -> bytes:
    """Return `data` with the hash at its end made right."""
    return b"".join([memoryview(data)[:-_HASH_LENGTH], _hash(data)])


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(memoryview(data)[:-_HASH_LENGTH]).hexdigest().encode()


def _check_mark(start: bytes, trailer: bytes, label: str) -> None:
    if not start:
        raise ArtifactError(f"{label} is empty; export it again")
    if not start.startswith(b"PK"):
        raise ArtifactError(f"{label} is not a tensmith artifact; ts.export makes one")
    if len(trailer) < _TRAILER_LENGTH or not trailer.startswith(_MARK):
        raise ArtifactError(
            f"{label} does not end with tensmith's checksum, so it is cut short or was not made "
            "by ts.export; copy or export it again"
        )


def read(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> tuple[bytes, str]:
    """Return a checked copy of an artifact, and what messages call it."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        data, label = bytes(source), "the data"
    elif isinstance(source, (str, os.PathLike)):
        label = repr(os.fspath(source))
        with open(source, "rb") as file:
            # A foreign file is refused before it is read, however large it is.
            if file.seekable():
                start = file.read(2)
                file.seek(max(file.seek(0, os.SEEK_END) - _TRAILER_LENGTH, 0))
                _check_mark(start, file.read(_TRAILER_LENGTH), label)
                file.seek(0)
            data = file.read()
    else:
        raise ArgumentError(f"load takes a path or bytes, and got a {type(source).__name__}")
    _check_mark(data[:2], data[-_TRAILER_LENGTH:], label)
    if _hash(data) != data[-_HASH_LENGTH:]:
        raise ArtifactError(f"{label} is damaged: its checksum is wrong; copy or export it again")
    return data, label


def member(data: bytes, name: str) -> bytes:
    """Return one member of a checked artifact."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        limit = LIMITS.get(name, len(data))
        size = archive.getinfo(name).file_size
        if size > limit:
            raise ValueError(f"{name} has {size:,} bytes, and the limit is {limit:,}")
        with archive.open(name) as file:
            return file.read(size)
