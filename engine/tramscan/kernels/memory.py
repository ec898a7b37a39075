"""Arrays as kernels want them: by address, and on cache lines."""

import math

import numpy as np
from numpy.typing import NDArray


def address_of(array: np.ndarray) -> int:
    """Give where a contiguous array starts. The caller keeps it alive while a kernel reads it."""
    return array.__array_interface__["data"][0]


def aligned_zeros(*shape: int) -> NDArray[np.float64]:
    """Give zeros that start on a cache line, so that no vector of a kernel straddles two."""
    memory = np.zeros((size := math.prod(shape)) + 8)
    first = -address_of(memory) % 64 // 8 if size else 0
    return memory[first : first + size].reshape(shape)
