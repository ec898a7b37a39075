"""Products of a confounder and another variable, where the outcome depends on them.

Left out of the null model, such a product passes for a change in the treatment's effect, since the
treatment stands in for the confounder.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tramscan.design.design import Design, Sums
from tramscan.design.information import independent, solve
from tramscan.design.regressors import Regressor
from tramscan.kernels.tiles import IS_MISSING, OBSERVED
from tramscan.passes.features import Feature, Floats
from tramscan.storage.chunks import Chunk

_EVIDENCE = 10.83  # The chi-square of p = 0.001.
MOST_CONFOUNDERS, MOST_PARTNERS = 4, 16


@dataclass(frozen=True, eq=False)
class Index(Feature):
    """A weighted sum of one variable's regressors, less its mean."""

    origin: Feature
    regressors: tuple[Regressor, ...]
    weights: tuple[float, ...]
    mean: float

    def compute(self, chunk: Chunk) -> Floats:
        values, total = self.origin.values(chunk), np.full(chunk.rows, -self.mean)
        for r, weight in zip(self.regressors, self.weights, strict=True):
            if r.level == IS_MISSING:
                total += weight * np.isnan(values)
            elif r.level >= 0:
                total += weight * (values == r.level)
            else:
                bounded = math.isfinite(r.low) or math.isfinite(r.high)
                own = (values.clip(r.low, r.high) if bounded else values) - r.center
                own *= weight * r.scale
                own[np.isnan(own)] = 0.0
                total += own
        return total

    def form(self, design: Design) -> Floats:
        """Give it as a linear form of a design's regressors."""
        form = np.zeros(1 + len(design.regressors))
        form[[0, *(design.places[r.name] for r in self.regressors)]] = -self.mean, *self.weights
        return form


def crossed(name: str, index: Feature, terms: Sequence[Regressor]) -> list[Regressor]:
    """Give the products of one confounder's index and the first few of these terms."""
    return [
        replace(r, name=f"{name}*{r.name}", parent="", role="curve", times=index)
        for r in terms[:MOST_PARTNERS]
    ]


def among_covariates(design: Design, indices: Mapping[str, Feature]) -> list[Regressor]:
    """Cross each confounder with the job's other terms, the confounders' first."""
    ranks = {name: rank for rank, name in enumerate(indices)}
    terms = sorted(_covariates(design), key=lambda r: ranks.get(r.parent, len(ranks)))
    return [
        product
        for rank, (name, index) in enumerate(indices.items())
        for product in crossed(name, index, [r for r in terms if ranks.get(r.parent, 99) > rank])
    ]


def called_for(sums: Sums, products: list[Regressor], copies: float) -> list[Regressor]:
    """Give those products that a score test calls for. They are the last regressors of `sums`.

    So many `copies` of a row count as one.
    """
    wide = sums.matrices[OBSERVED].gram
    if not (products and np.isfinite(wide).all()):
        return []
    gradient, new = sums.gradient[-len(wide) :], list(range(len(wide) - len(products), len(wide)))
    old = independent(wide, range(new[0]))
    cross, whole = wide[np.ix_(old, new)], wide[new, new]
    left = whole - np.einsum("ij,ij->j", cross, solve(wide[np.ix_(old, old)], cross))
    needed = _EVIDENCE * copies * left * sums.squares / wide[0, 0]
    called = (left > 1e-8 * whole) & (gradient[new] ** 2 > needed)
    return [product for product, wanted in zip(products, called, strict=True) if wanted]


def _covariates(design: Design) -> list[Regressor]:
    return [r for r in design.regressors if r.reported and r.parent != design.treatment]


def confounders(
    design: Design, gram: Floats, forms: Floats, information: float
) -> dict[str, Index]:
    """Give the confounders' parts in predicting the treatment, the strongest first.

    `forms` are the contrasts less their regressions on the other terms, by the matrix `gram`.
    """
    places: dict[str, list[int]] = {}
    for r in _covariates(design):
        places.setdefault(r.parent, []).append(design.places[r.name])
    for place, r in enumerate(design.regressors, 1):
        if r.role == "curve" and r.parent in places:
            places[r.parent].append(place)
    means = gram[0] / gram[0, 0]
    covariance = gram / gram[0, 0] - np.outer(means, means)
    forms = forms / np.sqrt(np.einsum("ij,ij->i", forms @ gram, forms) / gram[0, 0])[:, None]
    strengths, indices = {}, {}
    for name, own in places.items():
        parts = forms[:, own]
        shares = np.einsum("ij,ij->i", parts @ covariance[np.ix_(own, own)], parts)
        strengths[name] = shares.max() * information - 2.0 * (len(own) - 1)
        if strengths[name] > _EVIDENCE:
            weights = parts[shares.argmax()] / np.sqrt(shares.max())
            terms = tuple(design.regressors[place - 1] for place in own)
            indices[name] = Index(terms[0].feature, terms, tuple(weights), weights @ means[own])
    order = sorted(indices, key=lambda name: -strengths[name])
    return {name: indices[name] for name in order}
