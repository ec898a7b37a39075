"""The cores and memory that the machine, its control groups and SLURM leave to this process."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# A memory limit, the use that counts against it, and the prefix of its lines in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cores() -> int:
    """Count the cores that this process may keep busy."""
    found = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():  # Without a quota, it is "max" or -1.
            found.append(math.ceil(int(words[0]) / int(words[1])))
    return min(filter(None, [*found, _slurm_cores()]), default=1)


def free_memory() -> int:
    """Give the bytes that this process can still take."""
    import psutil

    found = [psutil.virtual_memory().available, *_left_in_groups()]
    # SLURM may enforce its limit by watching the job, with no control group.
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * max(1, _slurm_cores())
    if megabytes:
        found.append((megabytes << 20) - psutil.Process().memory_info().rss)
    return min(found)


def _left_in_groups() -> Iterator[int]:
    for group in _groups("memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            limit = "".join(_words(group / limit_file))
            if limit.isdigit():
                words = _words(group / "memory.stat")
                kinds = dict(zip(words[::2], words[1::2], strict=False))
                # Cached files count as use, but give way.
                cached = sum(int(kinds.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
                used = sum(map(int, _words(group / use_file)))
                yield int(limit) - max(0, used - cached)


def _groups(controller: str) -> set[Path]:
    """Give this process's control groups and those above them, as batch queues nest."""
    groups = {_CONTROL_GROUPS, _CONTROL_GROUPS / controller}
    for line in _words(_MEMBERSHIP, "\n"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):  # Version 2 names none.
            top = _CONTROL_GROUPS / controller if controllers else _CONTROL_GROUPS
            own = Path(path.lstrip("/"))
            groups |= {top / group for group in (own, *own.parents)}
    return groups


def _words(file: Path, separator: str | None = None) -> list[str]:
    with suppress(OSError):
        return file.read_text().split(separator)
    return []


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm(setting: str) -> int:
    value = os.environ.get(f"SLURM_{setting}", "")
    return int(value) if value.isdigit() else 0
