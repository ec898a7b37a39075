"""A design: a family, regressors and an offset, in the form that the kernels take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tramscan.design.family import NO_VALUES, Family
from tramscan.design.information import Information
from tramscan.design.regressors import Layout, Regressor
from tramscan.kernels import tiles
from tramscan.kernels.likelihood import mirror
from tramscan.kernels.memory import aligned_zeros
from tramscan.kernels.sparse import VECTOR
from tramscan.passes.features import Feature, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import State, Steps, Summing, over_rows
from tramscan.storage.chunks import Chunk

_RIDGE = 0.01  # Enough to keep an added regressor finite where it separates a few rows.
_NO_KINDS = np.empty(0, np.int64)
_NO_ROWS, _NO_MATRICES = np.empty((0, 0)), np.empty((0, 0, 0))


@dataclass(frozen=True, eq=False)
class Design:
    """Parameters are the family's baseline, then the coefficients: a constant, and the regressors'.

    The coefficients of the regressors `fixed` do not move.
    """

    name: str
    family: Family
    regressors: tuple[Regressor, ...]
    offset: Feature | None = None
    weight: Feature | None = None
    weight_scale: float = 1.0
    treatment: str = ""
    fixed: frozenset[str] = frozenset()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("layout", "places")}

    @property
    def features(self) -> list[Feature]:
        """The distinct features that it reads."""
        return self.layout.features

    @property
    def width(self) -> int:
        """The number of parameters."""
        return self.family.size + 1 + len(self.regressors)

    def footprint(self, added: int = 0, strata: int = 1) -> int:
        """Give the bytes of a fit's matrices, with regressors `added` and `strata` baselines."""
        width = self.layout.width + 2 * added + 8  # A kernel has two for each segment.
        size = self.family.size * strata
        return 64 * width * (width + size) + 16 * size * self.family.diagonals

    @cached_property
    def places(self) -> dict[str, int]:
        """Each regressor's place among the coefficients."""
        return {regressor.name: 1 + place for place, regressor in enumerate(self.regressors)}

    def regressor(self, name: str) -> Regressor:
        """Give the regressor of this name."""
        return self.regressors[self.places[name] - 1]

    def order(self) -> list[int]:
        """List the coefficients that may move, those first that are kept among collinear ones."""
        ranks = {
            1 + place: (r.role != "term", r.parent == self.treatment)
            for place, r in enumerate(self.regressors)
            if r.name not in self.fixed
        }
        return [0] * (not self.family.size) + sorted(ranks, key=ranks.__getitem__)

    def ridge(self) -> Floats:
        """Give the penalty on each coefficient's square: none on the job's terms, or on a line."""
        added = [0.0, *(r.role != "term" and r.name != r.parent for r in self.regressors)]
        return np.array(added) * (_RIDGE * self.family.dispersion / self.family.unit**2)

    def with_regressors(self, regressors: Iterable[Regressor]) -> "Design":
        """Give the same design with other regressors."""
        return replace(self, regressors=tuple(regressors))

    @cached_property
    def layout(self) -> Layout:
        """Its regressors as the kernel takes them."""
        absent = [None] * (tiles.WEIGHT - len(self.family.inputs))
        sides = *self.family.inputs, *absent, self.weight, self.offset
        return Layout(sides, self.regressors, sparse=self.family.banded)

    def run_kernel(self, chunk: Chunk, *arguments: Any) -> None:
        """Call the family's kernel on a chunk."""
        self.family.kernel(*self.layout.arguments(chunk, self.weight_scale), *arguments)


class Sums(NamedTuple):
    """The log-likelihood, the totals of `o` and `r^2`, the gradient, and the matrices by kind."""

    log_likelihood: float
    observed: float
    squares: float
    gradient: Floats
    matrices: Mapping[int, Information]


@dataclass(frozen=True, eq=False)
class Fitted:
    """A design with values for its parameters."""

    design: Design
    parameters: Floats

    @property
    def baseline(self) -> Floats:
        """The family's own parameters."""
        return self.parameters[: self.design.family.size]

    @property
    def coefficients(self) -> Floats:
        """The constant, then the regressors' coefficients."""
        return self.parameters[self.design.family.size :]

    def slopes(self) -> dict[str, float]:
        """Give the reported coefficients, in their variables' own units."""
        pairs = zip(self.design.regressors, self.coefficients[1:].tolist(), strict=True)
        return {r.name: value * r.scale for r, value in pairs if r.reported}

    def recoded(self, design: Design, baseline: Floats | None = None) -> "Fitted":
        """Carry the coefficients over to a design with more regressors or fewer, by name."""
        known, coefficients = self.design.places, np.append(self.coefficients, 0.0)
        places = [0, *(known.get(regressor.name, -1) for regressor in design.regressors)]
        return Fitted(
            design,
            np.concatenate([self.baseline if baseline is None else baseline, coefficients[places]]),
        )

    def by_stratum(self, strata: Feature, count: int, rows: Rows) -> Steps["Fitted"]:
        """Give each stratum a copy of the baseline, if it has a shape."""
        if (copies := self.design.family.by_stratum(strata, count)) is None:
            return self
        family, origins = yield from copies.on_rows(rows)
        baseline = np.tile(self.baseline, count)[origins]
        return self.recoded(replace(self.design, family=family), baseline)

    def constants(self, *, expected: bool) -> tuple[Any, ...]:
        """Give a kernel's arguments that are the same for every chunk."""
        family, size = self.design.family, self.design.family.size * self.design.family.banded
        knots, table = (
            family.knots(self.parameters[:size]),
            family.table(self.baseline, expected=expected),
        )
        return family.code, knots, table, self.design.layout.to_kernel(self.parameters[size:])

    def rows(self, chunk: Chunk, constants: tuple[Any, ...], forms: Floats) -> Floats:
        """Give rows of `r`, `w`, `o`, the weight and the `forms`, as the kernels define them."""
        out = np.empty((tiles.ROW_FORMS + len(forms), chunk.rows))
        nothing = _NO_KINDS, NO_VALUES, NO_VALUES, _NO_MATRICES, _NO_MATRICES, _NO_MATRICES
        self.design.run_kernel(
            chunk, *constants, *nothing, self.design.layout.to_kernel(forms), out
        )
        return out

    def hessian_under(self, family: Family) -> Steps[Information]:
        """Take a pass for minus the Hessian at these parameters, in a variant of the family."""
        sums = yield from Fitted(replace(self.design, family=family), self.parameters).sums(
            [tiles.OBSERVED]
        )
        return sums.matrices[tiles.OBSERVED]

    def sums(self, kinds: Sequence[int] = ()) -> Steps[Sums]:
        """Take a pass for the gradient and these kinds of matrix. Only the Hessian and the gradient
        are in the baseline's parameters; the scores' products stay in its knots."""
        family, convert = self.design.family, self.design.layout.from_kernel
        totals, gradient, band, cross, gram = yield from over_rows(_Likelihood(self, kinds))
        matrices, width = {}, gram.shape[1]
        with np.errstate(invalid="ignore", over="ignore"):  # A step too far, which is taken back.
            for place, kind in enumerate(kinds):
                mirror(gram[place])
                whole = convert(convert(gram[place, :, :width]).T).T
                found = Information(band[place], convert(cross[place, :, :width]), whole)
                matrices[kind] = (
                    family.hessian(self.baseline, found) if kind == tiles.OBSERVED else found
                )
            gradient = np.append(gradient[:-width], convert(gradient[-width:]))
            own = gradient[: family.size, None]
            own[:] = family.from_knots(self.baseline, own)
        value, observed, squares = totals.tolist()
        return Sums(value, observed, squares, gradient, matrices)


class _Likelihood(Summing):
    def __init__(self, fitted: Fitted, kinds: Sequence[int]) -> None:
        self.design, self.inputs, self.kinds = (
            fitted.design,
            fitted.design.features,
            np.array(kinds, np.int64),
        )
        self.constants = fitted.constants(expected=False)

    def create(self) -> State:
        family, count = self.design.family, self.kinds.size
        size = family.size * family.banded
        width = self.design.layout.width + family.size - size
        diagonals = family.diagonals if tiles.OUTER in self.kinds else 2
        padded = -(-width // VECTOR) * VECTOR
        matrices = (size, diagonals), (size, padded), (width, padded)
        return [
            np.zeros(tiles.TOTALS),
            np.zeros(size + width),
            *(aligned_zeros(count, *one) for one in matrices),
        ]

    def append(self, state: State, chunk: Chunk) -> None:
        self.design.run_kernel(chunk, *self.constants, self.kinds, *state, _NO_ROWS, _NO_ROWS)

    def combine(self, earlier: State, later: State) -> State:
        with np.errstate(invalid="ignore", over="ignore"):  # A step too far, which is taken back.
            return super().combine(earlier, later)
