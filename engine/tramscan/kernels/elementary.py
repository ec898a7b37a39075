"""`exp`, `log` and the logistic function as plain arithmetic, accurate to a few last bits.

The math library's versions compile to one call per value, which stops a loop from vectorising.
"""

import math

import numpy as np

from tramscan.kernels.compiler import Integer, helper

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_EXP_SERIES = tuple(1.0 / math.factorial(power) for power in range(13, -1, -1))
_LOG_SERIES = tuple(2.0 / odd for odd in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ONE_BITS = 1023 << 52
# Products of two such tails are still normal numbers; subnormal ones are very slow.
_LARGEST_EXPONENT = 300.0


@helper(inline=True)
def as_float(whole: Integer) -> float:
    """Convert an integer from zero up to `2**52`. AVX2 has no vector instruction that would."""
    return np.int64(whole | (1075 << 52)).view(np.float64) - 2.0**52


@helper(inline=True)
def _polynomial(series: tuple[float, ...], x: float) -> float:
    """`series` starts with an odd power. Two half chains wait half as long as Horner's would."""
    odd, even = series[0], series[1]
    for power in range(2, len(series), 2):
        odd, even = odd * (x * x) + series[power], even * (x * x) + series[power + 1]
    return odd * x + even


@helper(inline=True)
def exponential(x: float) -> float:
    """Give `exp(x)`: zero where that is below 1e-130, and at most 1e130."""
    bounded = min(max(x, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    shifted = _ROUNDER + bounded * (1.0 / math.log(2.0))
    twos = shifted - _ROUNDER
    rest = (bounded - twos * _LN2_HIGH) - twos * _LN2_LOW
    series = _polynomial(_EXP_SERIES, rest)
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return series * scale if bounded > -_LARGEST_EXPONENT else 0.0


@helper(inline=True)
def logarithm(x: float) -> float:
    """Give `log(x)`, or minus infinity unless `x` is positive."""
    bits = np.float64(x).view(np.int64)
    biased = np.int64(np.uint64(bits + (_ONE_BITS - _SQRT_HALF_BITS)) >> np.uint64(52))
    mantissa = np.int64(bits + _ONE_BITS - (biased << 52)).view(np.float64)
    ratio, twos = (mantissa - 1.0) / (mantissa + 1.0), as_float(biased) - 1023.0
    series = _polynomial(_LOG_SERIES, ratio * ratio)
    return series * ratio + twos * math.log(2.0) if x > 0.0 else -math.inf


@helper(inline=True)
def logistic_pair(x: float) -> tuple[float, float]:
    """Give the logistic function at `x` and at `-x`, each accurate in its own tail."""
    tail = exponential(-abs(x))
    large = 1.0 / (1.0 + tail)
    small = tail * large
    return (large if x > 0.0 else small), (small if x > 0.0 else large)
