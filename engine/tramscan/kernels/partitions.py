"""A chunk's rows, listed by group."""

import numpy as np
from numba import int64, uint16
from numpy.typing import NDArray

from tramscan.kernels.compiler import Integers, kernel, reads, writes


@kernel(reads(uint16), writes(int64), writes(int64))
def sort_by_group(groups: NDArray[np.uint16], order: Integers, firsts: Integers) -> None:
    """Fill `order`, in which group `g` starts at `firsts[g]`. These come as zeros, two too many."""
    counts, places = firsts[2:], firsts[1:]
    for group in groups:
        counts[group] += 1
    for group in range(1, firsts.size):
        firsts[group] += firsts[group - 1]
    for row in range(groups.size):
        order[np.uint64(places[groups[row]])] = row
        places[groups[row]] += 1
