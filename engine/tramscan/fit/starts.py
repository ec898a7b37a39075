"""Starting values: the marginal distribution, improved on a sample where the table is long."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tramscan.errors import FitError
from tramscan.fit.description import Description
from tramscan.fit.newton import maximise
from tramscan.passes.sampling import Extent, sample
from tramscan.passes.steps import Steps, locally
from tramscan.scan.inputs import Floats
from tramscan.scores.design import Design, Fitted
from tramscan.scores.features import Lookup
from tramscan.storage.chunks import Chunk

CONTROL_POINTS = 22
DOMAIN_SHARES = [0.05, 0.95]
_SAMPLE_CELLS, _SAMPLE_ROWS = 3_000_000, 131_072
_LONG_ROWS, _VERY_LONG_ROWS = 262_144, 2_000_000


def tolerance_for(rows: int) -> float:
    """Give the step at which to stop. Long tables save passes, and end within 1e-10 or 1e-7."""
    return 1e-8 if rows < _LONG_ROWS else 1e-5 if rows < _VERY_LONG_ROWS else 5e-4


def bernstein_domain(name: str, quantiles: Floats) -> tuple[float, float]:
    """Round the domain to float32 as tramdag does, unless that would distort it."""
    lower, upper = quantiles.tolist()
    if not 1e-300 < upper - lower < math.inf:
        raise FitError(
            f"At least 90% of the values of {name!r} equal {lower:g}, so it is not a continuous "
            "outcome. Group its values and set `kind: ordinal`."
        )
    with np.errstate(over="ignore"):
        rounded = quantiles.astype(np.float32).astype(np.float64)
    close = np.abs(rounded - quantiles).max() < 1e-4 * (upper - lower)
    return (float(rounded[0]), float(rounded[1])) if close else (lower, upper)


def straight_line(size: int, lower: float, upper: float) -> Floats:
    """Give the Bernstein parameters of the line from `lower` to `upper`."""
    return np.concatenate([[lower], np.full(size - 1, (upper - lower) / (size - 1))])


def marginal_start(design: Design, description: Description) -> Fitted:
    """Start from no effects at all."""
    if design.ordinal:
        counts = description.levels[description.levels > 0]
        below = np.cumsum(counts)[:-1]
        intercept = np.log(below / (counts.sum() - below))
    else:
        edge = math.log(DOMAIN_SHARES[1] / DOMAIN_SHARES[0])
        intercept = straight_line(design.size, -edge, edge)
    return Fitted(design, np.concatenate([intercept, np.zeros(len(design.regressors))]))


def without_empty_levels(fitted: Fitted, description: Description) -> Fitted:
    """Leave out the outcome's levels that no row has: their cutpoints have no optimum."""
    design, present = fitted.design, description.levels > 0
    if design.ordinal and present.sum() < 2:
        raise FitError(
            f"{design.name!r} has the same value in all {description.rows:,} rows used, "
            "so no effect on it can be estimated. Check the outcome and its missing values."
        )
    if present.all():
        return fitted
    cuts = np.flatnonzero(present)[:-1]
    design = replace(
        design,
        outcome=Lookup(design.outcome, np.maximum(np.cumsum(present) - 1.0, 0.0)),
        size=cuts.size,
    )
    kept = np.concatenate([cuts, np.arange(fitted.design.size, fitted.design.width)])
    return Fitted(design, fitted.parameters[kept])


@dataclass(frozen=True)
class _FeatureArrays:
    design: Design

    def __call__(self, chunk: Chunk) -> list[Floats]:
        return [feature.values(chunk) for feature in self.design.features]


def draw_sample(design: Design, extent: Extent) -> Steps[Chunk | None]:
    """Give evenly spaced rows of a long table, as a chunk that knows the design's features.

    They do not depend on the files' layout, and so neither does any step of the fit.
    """
    rows = min(
        max(extent.rows // 16, _LONG_ROWS // 8), _SAMPLE_ROWS, _SAMPLE_CELLS // len(design.features)
    )
    if extent.rows < _LONG_ROWS or rows < 20 * design.width:
        return None
    arrays = yield from sample(_FeatureArrays(design), design.columns, rows, extent, even=True)
    chunk = Chunk(0, arrays.shape[1], {})
    for feature, values in zip(design.features, arrays, strict=True):
        chunk.derived(feature, values.view)
    return chunk


def sample_start(start: Fitted, chunk: Chunk) -> Fitted | None:
    """Give a sample's optimum, from which the whole table needs only two or three passes."""
    design = start.design
    ridge = np.ones(len(design.regressors))  # A sample may be separated where the table is not.
    steps = maximise(start, chunk.rows, tolerance=3e-2, ridge=ridge, most_passes=20)
    optimum = locally(steps, chunk)
    intercept = optimum.fitted.parameters[: design.size]
    if design.ordinal:  # A level that the sample lacks may have lost its interval.
        sound = np.diff(intercept, prepend=-np.inf).min() > 1e-6
    else:
        sound = min(intercept[1], intercept[-1]) > 0.0
    return optimum.fitted if optimum.converged and sound else None
