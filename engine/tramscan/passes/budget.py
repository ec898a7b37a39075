"""The threads and memory that a run may use."""

import math
from dataclasses import dataclass

from tramscan import machine
from tramscan.errors import InputError

SMALLEST_MEMORY = 16_000_000


@dataclass(frozen=True)
class Budget:
    """`memory` is in bytes, and comes on top of the interpreter and its libraries."""

    threads: int
    memory: int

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
    return Budget(
        threads or machine.cores(), memory or max(machine.free_memory() // 2, SMALLEST_MEMORY)
    )
