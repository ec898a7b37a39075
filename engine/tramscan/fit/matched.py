"""Covariates whose levels are matched sets, where a coefficient for each would bias the effect.

With pairs, it doubles a log odds ratio. Estimating equations for a mean have no such bias.
"""

from collections import Counter
from collections.abc import Mapping

from tramscan.design.design import Design
from tramscan.design.features import totals
from tramscan.errors import FitError
from tramscan.fit.newton import Fit
from tramscan.fit.uncertainty import variances_of
from tramscan.limits import FEWEST_CLUSTERS
from tramscan.passes.features import Column
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps

_TINY, _SMALL = 4, 10  # Rows in a level, on average.
_BIAS = 0.6  # Over those rows, the least share by which the effect's logarithm is too large.


def level_sizes(design: Design, rows: Rows) -> Steps[dict[str, float]]:
    """Give the mean rows in a level of each factor that has many. A lone row takes no part."""
    factors = Counter(r.feature for r in design.regressors if r.level >= 0 and r.role == "term")
    found = {}
    for factor, contrasts in factors.items():
        if (
            isinstance(factor, Column)
            and contrasts + 1 >= FEWEST_CLUSTERS
            and not design.family.robust
        ):
            (sizes,) = yield from totals(factor, len(factor.levels or ()), None)
            if (sizes := sizes[sizes > 1]).size >= FEWEST_CLUSTERS:
                found[factor.name] = float(sizes.mean())
    return found


def require_large_levels(
    sizes: Mapping[str, float], design: Design, fit: Fit | None = None
) -> None:
    """Refuse tiny levels; and small ones, if they bias a `fit`'s effect by a standard error."""
    measure = design.family.measure.name.replace("_", " ")
    for name, size in sizes.items():
        if size <= _TINY or (fit and size < _SMALL and _BIAS / size * _deviate(fit) > 1.0):
            raise FitError(
                f"The levels of the covariate {name!r} have about {size:.0f} rows each. A "
                f"coefficient for each would exaggerate the {measure}. Give the column as "
                "`cluster` instead, or for a time as `baseline_by`; or keep it "
                "and set `effect` to `difference` or `ratio`."
            )


def _deviate(fit: Fit) -> float:
    design = fit.fitted.design
    places = [design.places[r.name] for r in design.regressors if r.parent == design.treatment]
    return float((fit.fitted.coefficients[places] ** 2 / variances_of(fit, places)).max() ** 0.5)
