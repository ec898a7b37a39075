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
from tramscan.passes.features import Feature, Floats
from tramscan.passes.steps import Steps
from tramscan.scan.null import NullModel
from tramscan.scan.tables import Read

_EVIDENCE, _SHARE = 16.0, 2e-4  # A chi-square, and a share of the treatment's variance.
_MOST_JUMPS = 6
_TAIL_MEAN, _TAIL_END = 1.4, 20.0  # Of an exponential tail, in widths of the bin before it.
_OUTER = 0.1  # The share of the bins that counts as a tail.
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
    lows, middles, highs = _bins(coded)
    if not (np.abs(middles) < 1e300).all():
        return []
    # A piece over a few outer bins would fit their means, whatever happens inside them.
    outer = max(int(_OUTER * coded.size), 1)
    knots = [r.low for r in spline if lows[outer] < r.low < highs[-1 - outer]]
    hinges = np.maximum(middles[:, None], [-np.inf, *knots]) - middles[coded.size // 2]
    basis = np.column_stack([np.ones(coded.size), hinges / (highs[-2] - lows[1])])
    for found, contrast in zip(reads, model.contrasts, strict=True):
        sums = found.sums[0, :, found.rows_of(place)].sum(axis=0)[:-1]
        least = max(_EVIDENCE * model.copies / found.effective_rows(sums), _SHARE)
        treatment = feature_of(design.regressor(contrast.name))
        while len(taken) < _MOST_JUMPS and (cut := _best_cut(sums, basis, taken, least)):
            taken.append(cut)
            # In a tail, where the basis is one line, the best cut is only roughly right.
            first = cut - 2 if cut > outer + 1 else 0
            last = cut + 1 if cut < coded.size - outer - 1 else -1
            at, width = yield from _threshold(
                candidate.numbers, treatment, lows[first], highs[last]
            )
            steps += step(candidate.name, candidate.numbers, at, at + width, len(taken))
    return steps


def _bins(coded: Coded) -> tuple[Floats, Floats, Floats]:
    """Give each bin's lowest, typical and highest value. An outer bin may be endless, but few of
    its rows lie far out."""
    lows, highs = map(coded.candidate.numbers_of, (coded.lows, coded.cuts))
    below, above = lows[2] - lows[1], highs[-2] - highs[-3]
    lows[0] = max(lows[0], highs[0] - _TAIL_END * below)
    highs[-1] = min(highs[-1], lows[-1] + _TAIL_END * above)
    middles = lows / 2 + highs / 2
    middles[0] = max(middles[0], highs[0] - _TAIL_MEAN * below)
    middles[-1] = min(middles[-1], lows[-1] + _TAIL_MEAN * above)
    return lows, middles, highs


def _best_cut(sums: Floats, basis: Floats, taken: list[int], least: float) -> int:
    """Give the bin before which a step explains most of `z`, or zero if under the `least` share."""
    roots, after = np.sqrt(sums[:, W])[:, None], np.tri(len(sums))
    known = np.column_stack(
        [
            basis,
            after[
                :, [near for cut in taken for near in (cut - 1, cut, cut + 1) if near < len(sums)]
            ],
        ]
    )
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
