"""The threads and memory that a run may use, and how the memory is shared out."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tramscan.errors import InputError

SMALLEST_MEMORY = 16_000_000
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Budget:
    """`memory` is in bytes, and comes on top of the interpreter and its libraries."""

    threads: int
    memory: int

    @property
    def batches(self) -> int:
        """Bytes for the chunks being read, and what is derived from them."""
        return self.memory // 4

    @property
    def states(self) -> int:
        """Bytes for the sums of the computations that share a pass."""
        return self.memory // 2

    @property
    def held(self) -> int:
        """Bytes for what stays between passes: a small table, or a few numbers for each row."""
        return self.memory // 4

    def require(self, needed: float, share: int, purpose: str, remedy: str = "") -> None:
        """Refuse work that needs more than its `share` of the budget."""
        if needed > share:
            enough = math.ceil(needed * self.memory / share / 1e6)
            raise InputError(
                f"resources.memory ({self.memory / 1e6:,.0f}MB) is too small for {purpose}. "
                f"Raise it to {enough}MB{remedy}."
            )


def make_budget(threads: int | None = None, memory: int | None = None) -> Budget:
    """Fill in the defaults: the cores available, and half of the memory that is free."""
    if memory is not None and memory < SMALLEST_MEMORY:
        raise InputError(
            f"resources.memory ({memory:,} bytes) is too small to work in. "
            f"Give at least {SMALLEST_MEMORY // 10**6}MB."
        )
    return Budget(threads or _cores(), memory or max(_free_memory() // 2, SMALLEST_MEMORY))


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [math.ceil(quota / period) for quota, period in _container_limits("cpu.max")]
    return min([cores or 1, *quotas])


def _free_memory() -> int:
    import psutil

    limits = _container_limits("memory.max") + _container_limits("memory.limit_in_bytes", "memory")
    used = psutil.Process().memory_info().rss if limits else 0
    return min([psutil.virtual_memory().available, *(limit - used for (limit,) in limits)])


def _container_limits(setting: str, controller: str = "") -> list[list[int]]:
    """Read a limit from this process's control group and those above it, as batch queues nest."""
    groups = {Path()}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    found = []
    for group in groups:
        with suppress(OSError, ValueError):  # No such file, or "max".
            words = (_CONTROL_GROUPS / controller / group / setting).read_text().split()
            found.append([int(word) for word in words])
    return found
