"""The score columns that a scan takes: raw, or residualised as the calibrated scan needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tramscan.errors import FitError
from tramscan.kernels.latent import score_lanes
from tramscan.passes.steps import State, Steps, Summing, over_rows
from tramscan.scan.inputs import Floats, Scores
from tramscan.scores.design import NOTHING, Fitted
from tramscan.storage.chunks import Chunk

_ALIASED = 1e-11


@dataclass(frozen=True, eq=False)
class Forms:
    """Linear forms of one design's regressors, evaluated together with its derivative."""

    fitted: Fitted
    matrix: Floats

    def latent(self, chunk: Chunk) -> Floats:
        """Give rows of `r`, `w`, the weight and each form."""
        return chunk.derived(self, lambda: self.fitted.latent(chunk, self.matrix))


class ColumnScores(Scores):
    """`weight * r * z`, where `z` is one of the `forms`."""

    def __init__(self, name: str, forms: Forms, place: int, *, classic: bool) -> None:
        design = forms.fitted.design
        self.name, self.forms, self.place, self.classic = name, forms, place, classic
        self.columns, self.weighted = design.columns, design.weight is not None
        self.expected_variance = design.ordinal and not classic and not self.weighted

    def lanes(self, chunk: Chunk) -> Floats:
        def compute() -> Floats:
            lanes = np.empty((chunk.rows, self.width // 2))
            self.write_lanes(chunk, lanes)
            return lanes

        return chunk.derived(self, compute)

    def write_lanes(self, chunk: Chunk, out: Floats) -> None:
        score_lanes(self.forms.latent(chunk), self.place, self.expected_variance, out)

    def factors(self, chunk: Chunk) -> tuple[Floats, Floats]:
        if self.classic:
            return super().factors(chunk)
        latent = self.forms.latent(chunk)
        root = np.sqrt(latent[1] * latent[2])
        # A row that the model calls impossible has no information to scale by.
        residuals = np.divide(latent[0], root, out=np.zeros(chunk.rows), where=root > 1e-30)
        return residuals, root * latent[3 + self.place]


class _Moments(Summing):
    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.columns = fitted, fitted.design.columns

    def create(self) -> State:
        width = len(self.fitted.design.regressors) + 1
        return [np.zeros((width + 1, width))]

    def append(self, state: State, chunk: Chunk) -> None:
        self.fitted.latent(chunk, NOTHING, state[0])


def moments(fitted: Fitted) -> Steps[tuple[Floats, Floats]]:
    """Give `sum a w x x'` and `sum a r x`, for `x = [1, regressors]`."""
    (sums,) = yield from over_rows(_Moments(fitted))
    return symmetric(sums[:-1]), sums[-1]


def symmetric(lower: Floats) -> Floats:
    """Complete a matrix from its lower triangle."""
    return lower + np.tril(lower, -1).T


def independent(gram: Floats, order: Sequence[int]) -> list[int]:
    """Give those of the columns `order` that the ones before them do not determine."""
    lengths = np.sqrt(np.maximum(np.diag(gram)[order], 1e-300))
    rest = gram[np.ix_(order, order)] / np.outer(lengths, lengths)
    try:
        if np.diag(np.linalg.cholesky(rest)).min() ** 2 > _ALIASED:
            return list(order)
    except np.linalg.LinAlgError:
        pass
    kept, factor = [], np.zeros_like(rest)
    for place, column in enumerate(order):
        remainder = rest[place:, place] - factor[place:, :place] @ factor[place, :place]
        if remainder[0] > _ALIASED:
            factor[place:, place] = remainder / np.sqrt(remainder[0])
            kept.append(column)
    return kept


def calibrated_scores(fitted: Fitted, gram: Floats, names: Sequence[str]) -> list[ColumnScores]:
    """Residualise each named regressor on the constant and the others, by the `gram` of moments."""
    design = fitted.design
    usable = [1 + i for i, r in enumerate(design.regressors) if r.role in ("term", "spline")]
    matrix = np.zeros((len(names), len(gram)))
    for form, name in zip(matrix, names, strict=True):
        own = 1 + design.index(name)
        *others, last = independent(gram, [0, *(i for i in usable if i != own), own])
        if last != own:
            raise FitError(
                f"{name!r} is constant in the rows used, or collinear with the other terms of "
                f"{design.name!r}, so there is nothing to scan. Remove the covariates that "
                "determine it, or check that every arm has rows."
            )
        form[own] = 1.0
        form[others] = -np.linalg.solve(gram[np.ix_(others, others)], gram[others, own])
    forms = Forms(fitted, matrix)
    return [ColumnScores(name, forms, place, classic=False) for place, name in enumerate(names)]
