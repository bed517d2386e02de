"""How many CPUs and how much memory this process may use.

Containers, Slurm and systemd set their limits on Linux's control groups, of version 1 or 2. A limit
on any ancestor of the process's group holds for the process too.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

_PROC = "/proc/self"


def _text(*path: str) -> str:
    """Return a small file's content, or "" if there is no such file here."""
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _numbers(*path: str) -> list[int]:
    """Return the numbers in a file, or none if it says "max" or -1, which mean no limit."""
    words = _text(*path).split()
    return list(map(int, words)) if all(map(str.isdigit, words)) else []


def _unescaped(path: str) -> str:
    """Undo the octal escapes with which `mountinfo` writes a space or the like."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _group_folders(controller: str) -> Iterator[str]:
    """Yield the folder of each control group that can limit this process through `controller`."""
    # By the type of its file system, the path of the group that the process is in.
    groups = {}
    for line in _text(_PROC, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = path
        elif controller in controllers.split(","):
            groups["cgroup"] = path
    for line in _text(_PROC, "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        has_controller = kind == "cgroup2" or controller in options.split(",")
        if kind not in groups or not has_controller:
            continue
        root, folder = map(_unescaped, mount.split(" ")[3:5])
        yield folder
        # A container often sees its own group as the root, and then nothing lies below.
        below = os.path.relpath(groups[kind], root).split("/")
        for name in below if below[0] not in (".", "..") else ():
            yield (folder := os.path.join(folder, name))


def usable_cpus() -> int:
    """Return the number of CPUs that the process may run on, and has the time of."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    for folder in _group_folders("cpu"):
        share = _numbers(folder, "cpu.max") or [
            *_numbers(folder, "cpu.cfs_quota_us"),
            *_numbers(folder, "cpu.cfs_period_us"),
        ]
        if len(share) == 2:
            quota, period = share
            limits.append(-(-quota // period))
    return min(limits)


def usable_memory() -> int | None:
    """Return the bytes that the process may use, or None where the system refuses any more."""
    if sys.platform == "win32":
        return None
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _group_folders("memory"):
        limits += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
    return min(limits)
