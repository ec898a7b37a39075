"""The transforms `h` that a linear design cannot hold: splines, and those that vary by row.

`parameters` is (parameters, rows), or (parameters, 1) where all rows share them.
"""

import numpy as np
from numba import float64
from numpy.typing import NDArray

from tramscan.kernels.compiler import kernel, reads, writes

# Nearer than this to an end of its domain, a Bernstein polynomial continues along its tangent.
_MARGIN = 1e-6


@kernel(reads(float64, 2), reads(float64), writes(float64))
def varying_bernstein(
    points: NDArray[np.float64], position: NDArray[np.float64], h: NDArray[np.float64]
) -> None:
    """Evaluate each row's own polynomial at its `position`, which is 0 to 1 over the domain."""
    degree = len(points) - 1
    for row in range(len(h)):
        inside = min(max(position[row], _MARGIN), 1 - _MARGIN)
        # Walk from the nearer end, whose basis function cannot underflow. The basis is one degree
        # lower, which gives the slope and, by a step of de Casteljau's, the value.
        near = min(inside, 1 - inside)
        odds = near / (1 - near)
        basis, level, rise = (1 - near) ** (degree - 1), 0.0, 0.0
        for step in range(degree):
            k = step if inside <= 0.5 else degree - 1 - step
            level += basis * points[k, row]
            rise += basis * (points[k + 1, row] - points[k, row])
            basis *= odds * (degree - 1 - step) / (step + 1)
        h[row] = level + rise * (inside + degree * (position[row] - inside))


@kernel(reads(float64, 2), reads(float64), writes(float64))
def rational_spline(
    parameters: NDArray[np.float64], position: NDArray[np.float64], h: NDArray[np.float64]
) -> None:
    """Evaluate a monotone rational-quadratic spline, which is the identity past its outer knots.

    The thirds of `parameters` are the knots' positions, their heights and their slopes.
    """
    knots = len(parameters) // 3
    for row in range(len(h)):
        own = parameters[:, row if parameters.shape[1] > 1 else 0]
        x = position[row]
        k = -1
        for knot in range(knots):
            k += own[knot] < x
        if k < 0 or k == knots - 1:
            h[row] = x
            continue
        width, height = own[k + 1] - own[k], own[knots + k + 1] - own[knots + k]
        left, right, mean = own[2 * knots + k], own[2 * knots + k + 1], height / width
        share = (x - own[k]) / width
        both = share * (1 - share)
        rise = (mean * share * share + left * both) / (mean + (left + right - 2 * mean) * both)
        h[row] = own[knots + k] + height * rise
