"""Steps for a variable at whose thresholds the treatment jumps, as it does at an age limit.

A spline smooths a jump over. If the outcome jumps there too, the rows beside it stay confounded.
"""

from collections.abc import Sequence

import numpy as np

from tramscan.binning.candidates import Coded, as_candidate, keys_of
from tramscan.design.features import feature_of, totals
from tramscan.design.regressors import Regressor
from tramscan.design.splines import step
from tramscan.kernels.tables import WZ, WZZ, W
from tramscan.kernels.tiles import NUMBER
from tramscan.passes.features import Feature, Floats
from tramscan.passes.steps import Steps
from tramscan.scan.null import NullModel
from tramscan.scan.tables import Read

_EVIDENCE, _SHARE = 16.0, 2e-4  # A chi-square, and a share of the treatment's variance.
_MOST_JUMPS = 3
_CELLS = (np.arange(64) + 0.382) / 64  # Off the round numbers, where rounding could move a value.
_MOST_ZOOMS, _FEW_ROWS = 3, 20


def jumps(
    model: NullModel, reads: Sequence[Read], place: int, spline: Sequence[Regressor]
) -> Steps[list[Regressor]]:
    """Give the steps that a candidate's `spline` lacks to follow any contrast."""
    coded, design, steps = reads[0].block.coded[place], model.fitted.design, []
    by_value = coded.grid is not None and spline[0].feature is coded.candidate.numbers
    if not by_value or coded.size < len(spline) + 5:
        return []
    candidate, taken = coded.candidate, list[int]()
    lows, highs = candidate.numbers_of(coded.lows), candidate.numbers_of(coded.cuts)
    middles = (lows[1:-1] / 2 + highs[1:-1] / 2)[:, None]  # The outer bins may be very wide.
    pieces = [(r.low, r.high, r.center, r.scale) for r in spline if r.level == NUMBER]
    low, high, center, scale = np.reshape(pieces, (-1, 4)).T
    basis = np.column_stack([np.ones(len(middles)), (middles.clip(low, high) - center) * scale])
    for found, contrast in zip(reads, model.contrasts, strict=True):
        sums = found.sums[0, :, found.rows_of(place)].sum(axis=0)[1:-2]
        least = max(_EVIDENCE * model.copies / found.effective_rows(sums), _SHARE)
        treatment = feature_of(design.regressor(contrast.name))
        while len(taken) < _MOST_JUMPS and (cut := _best_cut(sums, basis, taken, least)):
            taken.append(cut)
            ends = lows[cut - 1 + (cut == 1)], highs[min(cut + 2, coded.size - 2)]
            at, width = yield from _threshold(candidate.numbers, treatment, *ends)
            steps += step(candidate.name, candidate.numbers, at, at + width, len(taken))
    return steps


def _best_cut(sums: Floats, basis: Floats, taken: list[int], least: float) -> int:
    """Give the bin after which a step explains most of `z`, or zero if under the `least` share."""
    roots, after = np.sqrt(sums[:, W])[:, None], np.tri(len(sums))
    known = np.column_stack(
        [
            basis,
            after[
                :, [near for cut in taken for near in (cut - 1, cut, cut + 1) if near < len(sums)]
            ],
        ]
    )
    if not np.isfinite(known).all():
        return 0
    known, steps = known * roots, after * roots
    steps -= known @ np.linalg.lstsq(known, steps, rcond=1e-9)[0]
    left, scores = (steps**2).sum(axis=0), sums[:, WZ] / np.maximum(roots[:, 0], 1e-150) @ steps
    gains = np.divide(
        scores**2, left, out=np.zeros(left.size), where=left > 1e-6 * roots.max() ** 2
    )
    return int(gains.argmax()) if gains.max() > least * sums[:, WZZ].sum() else 0


def _threshold(
    numbers: Feature, treatment: Feature, low: float, high: float
) -> Steps[tuple[float, float]]:
    """Narrow down where the treatment's mean changes most. Give that, and a negligible width."""
    first, last = low - 1e-6 * (high - low), high + 1e-6 * (high - low)
    for _ in range(_MOST_ZOOMS):
        cuts = np.concatenate([[first], low + (high - low) * _CELLS, [last]])
        cells = Coded.at(as_candidate(numbers), keys_of(cuts))
        rows, treated = (yield from totals(cells, cells.size + 1, None, treatment))[:, 1:-2]
        share, running = np.cumsum(rows) / max(rows.sum(), 1.0), np.cumsum(treated)
        gains = (running - share * running[-1]) ** 2 / (share * (1.0 - share) + 1e-12)
        best = 1 + int((gains[:-1] >= gains[:-1].max() * (1.0 - 1e-9)).argmax())
        low, high = cuts[best - 1], cuts[best + 1]
        if rows[best - 1 : best + 1].sum() < _FEW_ROWS or not rows[best]:
            break
    return cuts[best], max(1e-6 * (high - low), 4.0 * np.spacing(abs(cuts[best])))
