"""Symmetric matrices over a model's parameters, banded among those of its baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from tramscan.kernels.likelihood import solve_tridiagonal
from tramscan.passes.features import Flags, Floats

_ALIASED = 1e-11
_DAMPING = 1e-13


@dataclass(frozen=True)
class Information:
    """`band[i, d]` is entry `(i, i + d)` among the leading parameters; `gram` has the rest."""

    band: Floats
    cross: Floats
    gram: Floats

    def times(self, vectors: Floats) -> Floats:
        """Multiply a matrix with a row for each parameter."""
        leading, rest = np.split(vectors, [len(self.band)])
        top = self.band[:, :1] * leading + self.cross @ rest
        for distance in range(1, min(self.band.shape)):
            entries = self.band[:-distance, distance, None]
            top[:-distance] += entries * leading[distance:]
            top[distance:] += entries * leading[:-distance]
        return np.vstack([top, self.cross.T @ leading + self.gram @ rest])

    def scaled(self, factor: float, ridge: Floats) -> "Information":
        """Multiply by a number, and add to the diagonal of the last parameters."""
        gram = self.gram * factor
        np.einsum("ii->i", gram)[len(gram) - ridge.size :] += ridge
        return Information(self.band * factor, self.cross * factor, gram)


class Solver:
    """Solves by a Hessian whose band is tridiagonal, in which only the coefficients `free` move.

    Without `free`, those of `order` move that the baseline and the ones before them do not
    determine.
    """

    def __init__(
        self, information: Information, order: Sequence[int], free: Sequence[int] | None = None
    ) -> None:
        self.information, self._band = information, np.ascontiguousarray(information.band[:, :2])
        self._projection = information.cross.copy()
        solve_tridiagonal(self._band, self._projection)
        reduced = information.gram - information.cross.T @ self._projection
        self.free = independent(reduced, order, np.diag(information.gram)) if free is None else free
        self.aliased = sorted({*order} - {*self.free})
        self._solve = _factored(reduced.take(self.free, 0).take(self.free, 1))

    def solve(self, right: Floats) -> Floats:
        """Solve for a matrix with a row for each parameter; those that do not move get zeros."""
        size = len(self._band)
        leading, rest = right[:size].copy(), np.zeros_like(right[size:])
        rest[self.free] = self._solve((right[size:] - self._projection.T @ leading)[self.free])
        solve_tridiagonal(self._band, leading)
        return np.vstack([leading - self._projection @ rest, rest])

    def step(self, gradient: Floats, _parameters: Floats) -> Floats:
        """Give Newton's step."""
        return self.solve(gradient[:, None])[:, 0]

    def moving(self) -> Flags:
        """Mark the parameters that move."""
        rest = np.zeros(len(self.information.gram), bool)
        rest[self.free] = True
        return np.concatenate([self._band[:, 0] > 1e-200, rest])


def _factored(matrix: Floats) -> Callable[[Floats], Floats]:
    """Factor a positive definite matrix, whose rows may have very different scales."""
    lengths = np.sqrt(np.maximum(np.diag(matrix), 1e-200))
    scaled = matrix / lengths
    scaled /= lengths[:, None]
    np.einsum("ii->i", scaled)[:] = 1.0 + _DAMPING
    factor, failed = lapack.dpotrf(scaled.T, clean=False) if len(matrix) else (scaled, True)

    def solved(right: Floats) -> Floats:
        own = (right.T / lengths).T
        return (
            (_indefinite(scaled, own) if failed else lapack.dpotrs(factor, own)[0]).T / lengths
        ).T

    return solved


def _indefinite(matrix: Floats, right: Floats) -> NDArray[np.floating]:
    """Solve where rounding has left a matrix short of positive definite."""
    try:
        return np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError:  # Exactly singular: move only where the likelihood bends.
        return np.linalg.lstsq(matrix, right)[0]


def solve(matrix: Floats, right: Floats) -> Floats:
    """Solve once by a positive definite matrix."""
    return _factored(matrix)(right)


def independent(gram: Floats, order: Sequence[int], sizes: Floats | None = None) -> list[int]:
    """Give those of the columns `order` that the ones before them do not determine.

    What is left of a column is judged against its entry of `sizes`, by default its own square.
    """
    order = list(order)
    lengths = np.sqrt(np.maximum((np.diag(gram) if sizes is None else sizes)[order], 1e-300))
    rest = gram.take(order, 0).take(order, 1) / lengths / lengths[:, None]
    factor, failed = lapack.dpotrf(rest.T, clean=False) if order else (rest, False)
    if not failed and np.diag(factor).min(initial=1.0) ** 2 > _ALIASED:
        return order
    kept, factor = [], np.zeros_like(rest)
    for place, column in enumerate(order):
        remainder = rest[place:, place] - factor[place:, :place] @ factor[place, :place]
        if remainder[0] > _ALIASED:
            factor[place:, place] = remainder / np.sqrt(remainder[0])
            kept.append(column)
    return kept
