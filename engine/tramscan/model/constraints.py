"""From the free parameters that Torch trains to increasing cutpoints and transforms."""

import math

import numpy as np
from numpy.typing import NDArray

# Log-slopes of spline and affine transforms are squeezed to within this of zero.
_LOG_SLOPE_LIMIT = math.log(1000)


def constrain(kind: str, free: NDArray[np.floating], bound: float) -> NDArray[np.float64]:
    """Turn `free` (parameters, rows) into a column like `Intercept.values` for each row."""
    if kind == "cutpoints":
        return _running_sums(free[0], np.exp(free[1:], dtype=np.float64))
    if kind == "bernstein":
        steps = np.maximum(free[1:], 0) + np.log1p(np.exp(-np.abs(free[1:])))
        # Repeating the outer steps leaves no curvature where the tangents take over.
        steps = np.concatenate([steps[:1], steps, steps[-1:]])
        return _running_sums(free[0] - np.float64(len(free) * math.log(2) / 2), steps)
    if kind == "affine":
        return np.stack([free[0], _positive(free[1], _LOG_SLOPE_LIMIT)], dtype=np.float64)
    bins = (len(free) + 1) // 3
    widths, heights, slopes = np.split(free, [bins, 2 * bins])
    end = np.ones((1, free.shape[1]))
    knots = _knots(widths, bound), _knots(heights, bound)
    return np.concatenate([*knots, end, _positive(slopes, _LOG_SLOPE_LIMIT), end])


def _positive(free: NDArray[np.floating], log_limit: float) -> NDArray[np.floating]:
    return np.exp(free / (1 + np.abs(free) / log_limit))


def _knots(free: NDArray[np.floating], bound: float) -> NDArray[np.float64]:
    sums = _running_sums(0.0, _positive(free, _LOG_SLOPE_LIMIT / 2))
    return sums * (2 * bound / sums[-1]) - bound


def _running_sums(
    first: NDArray[np.floating] | float, steps: NDArray[np.floating]
) -> NDArray[np.float64]:
    sums = np.empty((len(steps) + 1, steps.shape[1]))
    sums[0] = first
    for k, step in enumerate(steps):  # np.cumsum walks down each column, several times slower.
        np.add(sums[k], step, out=sums[k + 1])
    return sums
