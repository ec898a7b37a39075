"""The null laws of the statistics, with tails as logarithms so that they never underflow."""

import math
from abc import ABC, abstractmethod
from functools import cache

import numpy as np
from scipy import special

from tramscan.errors import InputError
from tramscan.kernels import bridge
from tramscan.scan.inputs import Floats

KOLMOGOROV_5PCT = 1.3581
_LARGE_TIE = 0.020011  # Just past 2%, so that fifty equal ties do not sit on the edge.
_SIMULATED_PATHS, _SIMULATED_TIMES = 8192, 48


def sup_bb_pvalue(stat: float) -> float:
    """Give `P(sup |Brownian bridge| > stat)`, Kolmogorov's tail."""
    if math.isnan(stat):
        raise InputError("The statistic is NaN, so it has no p-value.")
    return float(special.kolmogorov(stat))


class Law(ABC):
    """The distribution of a statistic when nothing modifies the effect."""

    @abstractmethod
    def log_tail(self, stat: float) -> float:
        """Give `log P(statistic >= stat)`."""

    @abstractmethod
    def critical(self) -> float:
        """Give the statistic whose p-value is 5%."""

    def _solve(self, guess: float, tolerance: float = 1e-7) -> float:
        """Find the 5% point by secants, on a scale on which the tail is nearly straight."""
        target = math.sqrt(-math.log(0.05))
        stat, depth = guess, math.sqrt(-self.log_tail(guess))
        slope = max(depth, 0.5) / stat
        for _ in range(8):
            step = max((target - depth) / slope, -0.5 * stat)
            stat += step
            if abs(step) < math.sqrt(tolerance) * stat:
                break
            before, depth = depth, math.sqrt(-self.log_tail(stat))
            slope = min(max((depth - before) / step, 0.5 * slope), 2.0 * slope)
        return stat


class Kolmogorov(Law):
    """The supremum of a whole Brownian bridge."""

    def log_tail(self, stat: float) -> float:
        return math.log(special.kolmogorov(stat)) if stat < 5.0 else math.log(2.0) - 2.0 * stat**2

    def critical(self) -> float:
        return KOLMOGOROV_5PCT


class Normal(Law):
    """The absolute value of one normal: a path with a single step."""

    def __init__(self, deviation: float) -> None:
        self.deviation = deviation

    def log_tail(self, stat: float) -> float:
        return min(math.log(2.0) + float(special.log_ndtr(-stat / self.deviation)), 0.0)

    def critical(self) -> float:
        return -self.deviation * float(special.ndtri(0.025))


class ChiSquare(Law):
    """Chi-square on `freedom` degrees of freedom."""

    def __init__(self, freedom: int) -> None:
        self.freedom = freedom

    def log_tail(self, stat: float) -> float:
        if (tail := special.chdtrc(self.freedom, max(stat, 0.0))) > 1e-290:
            return math.log(tail)
        shape, x = self.freedom / 2, stat / 2
        series = 1.0 + np.cumprod((shape - np.arange(1, 200)) / x).sum()
        return (shape - 1) * math.log(x) - x - math.lgamma(shape) + math.log(series)

    def critical(self) -> float:
        return float(special.chdtri(self.freedom, 0.05))


class DenseBridge(Law):
    """A bridge seen at times that are all close: Kolmogorov's law, shifted."""

    def __init__(self, ends: Floats, steps: Floats) -> None:
        self.ends, self.steps = ends, steps

    def log_tail(self, stat: float) -> float:
        return Kolmogorov().log_tail(stat + bridge.continuity_shift(self.ends, self.steps, stat))

    def critical(self) -> float:
        return KOLMOGOROV_5PCT - bridge.continuity_shift(self.ends, self.steps, KOLMOGOROV_5PCT)


class TiedBridge(Law):
    """A bridge seen at times with large gaps, by a recursion over the times."""

    def __init__(self, ends: Floats, steps: Floats) -> None:
        # Either direction has the same law; fixing one makes the rounding the same too.
        starts = np.concatenate([[0.0], ends[:-1]])
        if ((ends - starts) * steps) @ (ends + starts - 1.0) > 0:
            ends, steps = 1.0 - starts[::-1], steps[::-1].copy()
        self.ends, self.steps = ends, steps
        self.deviation = math.sqrt((ends * (1.0 - ends)).max())

    def log_tail(self, stat: float) -> float:
        if stat < 0.01 * self.deviation:
            return Normal(self.deviation).log_tail(stat) if self.ends.size == 2 else 0.0
        return bridge.log_crossing(*bridge.checkpoints(self.ends, self.steps, stat))

    def critical(self) -> float:
        return self._solve(2.35 * self.deviation)


@cache
def _simulation_draws() -> tuple[Floats, Floats]:
    generator = np.random.Generator(np.random.PCG64(0))
    normals = generator.standard_normal((_SIMULATED_TIMES + 1, _SIMULATED_PATHS), np.float32)
    return normals.astype(np.float32), 1.0 - generator.random(_SIMULATED_PATHS)


class WeightedPath(Law):
    """`max |W(time) - tie * W(1)|` for a Brownian motion, simulated with fixed draws.

    Each path is drawn given that it exceeds at one time, and counts one over its number of
    exceedances. That keeps the relative error near 2% however small the tail.
    """

    def __init__(self, times: Floats, ties: Floats, fine: Floats) -> None:
        """`fine` sums `step^1.5` of the candidate's distinct values up to each time."""
        weight = np.minimum(np.diff(times, prepend=0.0, append=1.0), 1.0 / _SIMULATED_TIMES)
        places = np.cumsum(weight)[:-1] / weight.sum()
        _, last = np.unique(-np.ceil(places * _SIMULATED_TIMES)[::-1], return_index=True)
        kept = np.sort(times.size - 1 - last) if times.size > _SIMULATED_TIMES else slice(None)
        times, ties = times[kept], ties[kept]
        spans = np.diff(times, prepend=0.0, append=1.0)
        roots = np.diff(np.append(fine[:-1][kept], fine[-1]), prepend=0.0)
        missed = np.maximum(np.sqrt(spans) - roots / np.maximum(spans, 1e-300), 0.0)
        self.narrowing = 0.5826 * np.sqrt(0.5 * (missed[:-1] ** 2 + missed[1:] ** 2))
        loadings = (np.tri(times.size, spans.size) - ties[:, None]) * np.sqrt(spans)
        self.deviations = np.maximum(np.linalg.norm(loadings, axis=1), 1e-150)
        loadings = (loadings / self.deviations[:, None]).astype(np.float32)
        self.correlations = loadings @ loadings.T
        self.paths = loadings @ _simulation_draws()[0][: spans.size]

    def log_tail(self, stat: float) -> float:
        heights = np.maximum(stat - self.narrowing, 0.0) / self.deviations
        singles = special.log_ndtr(-heights)
        total = special.logsumexp(singles)
        paths = np.arange(_SIMULATED_PATHS)
        chosen = np.searchsorted(np.cumsum(np.exp(singles - total)), (paths + 0.5) / paths.size)
        exceeding = -special.ndtri_exp(singles[chosen] + np.log(_simulation_draws()[1]))
        pull = (exceeding - self.paths[chosen, paths]).astype(np.float32)
        conditioned = np.abs(self.paths + self.correlations[:, chosen] * pull)
        counts = (conditioned >= np.minimum(heights, 1e30).astype(np.float32)[:, None]).sum(axis=0)
        return min(math.log(2.0 * np.mean(1.0 / np.maximum(counts, 1))) + float(total), 0.0)

    def critical(self) -> float:
        return self._solve(2.5 * float(self.deviations.max()), 1e-4)


def path_law(times: Floats, ties: Floats, steps: Floats, *, weighted: bool) -> Law:
    """Give the law of a path's maximum, from a grid whose last time is 1.

    `steps` is the share of the variance that the value at each grid point holds, or zero where
    unknown. The values between two grid points are taken to be as large as their neighbours.
    """
    lengths = np.diff(times, prepend=0.0)
    gaps = lengths - steps
    gaps[gaps < 1e-9] = 0.0
    known = np.flatnonzero((steps > 0) & (steps < _LARGE_TIE))
    typical = gaps
    if known.size:
        roots = np.interp(
            times - steps - 0.5 * gaps, (times - 0.5 * steps)[known], steps[known] ** 0.5
        )
        typical = np.minimum(roots**2, gaps)
    ends = np.column_stack([times - steps, times]).ravel()
    sizes = np.column_stack([typical, steps]).ravel()
    ends, sizes = ends[sizes > 0], sizes[sizes > 0]
    if ends.size == 2 and sizes.sum() > 1.0 - 1e-9:
        time, tie = times[times > 0][0], ties[times > 0][0]
        return Normal(math.sqrt(time * (1.0 - tie) ** 2 + (1.0 - time) * tie**2))
    if weighted:
        fine = np.cumsum(gaps * np.sqrt(typical) + steps**1.5)
        return WeightedPath(times[:-1], ties[:-1], fine)
    return DenseBridge(ends, sizes) if sizes.max() < _LARGE_TIE else TiedBridge(ends, sizes)
