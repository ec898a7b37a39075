"""Which rows a design uses, and how its regressors are spread over them."""

from dataclasses import dataclass, replace

import numpy as np

from tramscan.errors import FitError, listing
from tramscan.kernels.cells import ROW_VARIANCE
from tramscan.kernels.latent import describe_rows
from tramscan.passes.steps import Reduction, State, Steps, over_rows
from tramscan.scan.inputs import Floats, Scores
from tramscan.scores.design import NOTHING, Design
from tramscan.storage.chunks import Chunk

_NO_LEVELS = np.empty(0)


@dataclass(frozen=True)
class Description:
    """`levels` counts an ordinal outcome's rows, and `missing` each column's gaps."""

    rows: int
    weight: float
    means: Floats
    deviations: Floats
    levels: Floats
    missing: dict[str, int]

    def of_standardised(self, design: Design) -> "Description":
        """Describe the same rows for a design that is to be taken as standardised already."""
        count, levels = len(design.regressors), self.levels[self.levels > 0]
        return Description(self.rows, self.rows, np.zeros(count), np.ones(count), levels, {})

    def standardised(self, design: Design) -> Design:
        """Center and scale the regressors, and let the weights average one."""
        regressors = [
            r
            if r.role == "stretch"
            else replace(r, center=r.center + mean / r.scale, scale=r.scale / (deviation or 1.0))
            for r, mean, deviation in zip(
                design.regressors, self.means.tolist(), self.deviations.tolist(), strict=True
            )
        ]
        weight_scale = design.weight_scale * self.rows / self.weight
        return replace(design, regressors=tuple(regressors), weight_scale=weight_scale)


class _Describe(Reduction):
    def __init__(self, design: Design, levels: dict[str, tuple[str, ...] | None]) -> None:
        self.design, self.columns, self.levels = design, (*design.columns, *levels), levels

    def create(self) -> State:
        spread = np.zeros((2, len(self.design.regressors)))
        levels = np.zeros(self.design.size + 1 if self.design.ordinal else 0)
        return [np.zeros(2), spread, levels, np.zeros(len(self.levels))]

    def append(self, state: State, chunk: Chunk) -> None:
        part = self.create()
        used, spread = np.empty(chunk.rows), np.zeros((len(self.design.regressors), 3))
        weight = self.design.call(describe_rows, chunk, used, spread, part[2])
        part[0][:] = (count := used.sum()), weight
        mean = spread[:, 1] / max(count, 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            part[1][:] = spread[:, 0] + mean, np.maximum(spread[:, 2] - mean * spread[:, 1], 0.0)
        if count < chunk.rows:
            gaps = (np.isnan(chunk.numbers(*column)).sum() for column in self.levels.items())
            part[3][:] = list(gaps)
        state[:] = self.combine(state, part)

    def combine(self, earlier: State, later: State) -> State:
        share = later[0][0] / max(earlier[0][0] + later[0][0], 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            step = later[1][0] - earlier[1][0]
            squares = earlier[1][1] + later[1][1] + step * (step * (earlier[0][0] * share))
        spread = np.array([earlier[1][0] + step * share, squares])
        return [earlier[0] + later[0], spread, earlier[2] + later[2], earlier[3] + later[3]]


def describe(
    design: Design, levels: dict[str, tuple[str, ...] | None] | None = None
) -> Steps[Description]:
    """Describe the used rows, and count the gaps in the columns of `levels`."""
    levels = levels or {}
    (rows, weight), (means, squares), counts, gaps = yield from over_rows(_Describe(design, levels))
    missing = {name: int(count) for name, count in zip(levels, gaps, strict=True) if count}
    if not rows:
        worst = sorted(missing, key=missing.__getitem__, reverse=True)
        remedy = f"Check {listing(worst, 3)}, where the most are missing." if worst else ""
        raise FitError(
            f"No row has a value for {design.name!r} and for all its terms"
            f"{', with a weight above zero' if design.weight else ''}. {remedy}".rstrip()
        )
    if not np.isfinite(squares).all():
        name = design.regressors[int(np.isfinite(squares).argmin())].parent
        raise FitError(f"The values of {name!r} are too large to square. Rescale the column.")
    return Description(int(rows), weight, means, np.sqrt(squares / rows), counts, missing)


class UsedRows(Scores):
    """Marks the rows that a design uses, so that a scan's cells count them."""

    def __init__(self, design: Design) -> None:
        self.design, self.columns = design, design.columns

    def lanes(self, chunk: Chunk) -> Floats:
        def compute() -> Floats:
            used = np.empty(chunk.rows)
            self.design.call(describe_rows, chunk, used, NOTHING, _NO_LEVELS)
            lanes = np.zeros((chunk.rows, 2))
            np.subtract(used, 0.5, out=lanes[:, ROW_VARIANCE])
            return lanes

        return chunk.derived(self, compute)
