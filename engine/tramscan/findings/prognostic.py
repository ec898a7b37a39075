"""Forward selection of the columns that predict the outcome, or the treatment.

The scan's own tables screen all columns in one pass. One more pass gives the scores and the
information of the few that are left, among which the choice is made by the extended BIC (Chen and
Chen, Biometrika 2008). Keeping what predicts the treatment too is the double selection of Belloni,
Chernozhukov and Hansen (Review of Economic Studies 2014).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tramscan import limits
from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.cohort import Cohort
from tramscan.design.design import Fitted
from tramscan.design.features import feature_of
from tramscan.design.information import independent, solve
from tramscan.design.regressors import Regressor
from tramscan.design.splines import indicators, line, missing_indicator, spline
from tramscan.errors import InputError
from tramscan.families.squares import Squares
from tramscan.fit.classical import without_effects
from tramscan.fit.newton import Fit, refit
from tramscan.fit.uncertainty import unbounded
from tramscan.kernels import readings as read
from tramscan.kernels.grids import ROWS
from tramscan.kernels.tails import normal_deviate
from tramscan.kernels.tiles import OBSERVED
from tramscan.limits import FEWEST_ROWS
from tramscan.passes.features import Column, Floats
from tramscan.scan.null import LOG_MISFIT
from tramscan.scan.tables import ROW_BYTES, Read, blocks_of, read_block
from tramscan.scan.treatment import ONE_CLASS
from tramscan.storage.chunks import Chunk

Chosen = dict[str, list[Regressor]]
_SHORTLIST = 32
_MOST_ROUNDS = 12
_INFORMATION_PER_COEFFICIENT = 1.0  # About four rows, or as many events as a coefficient can bear.


class _Residuals:
    """A fit as the source of tables that test only the columns' own effects."""

    contrasts, clusters, fitted_by_cluster, dose = (ONE_CLASS,), None, 0, False

    def __init__(self, fit: Fit, rows: int) -> None:
        design = fit.fitted.design
        self.fitted, self.constants, self.inputs = (
            fit.fitted,
            fit.fitted.constants(expected=True),
            design.features,
        )
        self.weighted, self.robust = design.weight is not None, False
        self.scales = np.array([math.sqrt(fit.sums.squares / rows) + 1e-300])

    def terms(self, chunk: Chunk) -> Floats:
        constant = np.eye(1, self.fitted.coefficients.size)
        return chunk.derived(self, lambda: self.fitted.rows(chunk, self.constants, constant))


def choose_prognostic(cohort: Cohort, start: Fitted, columns: Sequence[Candidate]) -> Fitted:
    """Give `start` with the chosen columns' regressors. No choice looks at modification."""
    design, rows, chosen = start.design, cohort.rows.count, Chosen()
    penalty = math.log(rows) + max(2.0 * math.log(len(columns)) - math.log(rows), 0.0)
    arms = [regressor for regressor in design.regressors if regressor.parent == design.treatment]
    others = tuple(regressor for regressor in design.regressors if regressor not in arms)
    for arm in arms:
        family, mean = cohort.passes.run(Squares.marginal(feature_of(arm), arm.name, cohort.rows))
        assignment = without_effects(replace(design, family=family, regressors=others), mean)
        # A randomised treatment has no predictor, so chance must seldom bring one.
        _select(
            cohort, assignment, columns, chosen, max(penalty, 2.0 * math.log(100 * len(columns)))
        )
    _refuse_copies(cohort, start, chosen)
    _select(cohort, start, columns, chosen, penalty)
    return _with(start, chosen)


def _with(fitted: Fitted, chosen: Mapping[str, list[Regressor]]) -> Fitted:
    own = [regressor for regressor in fitted.design.regressors if regressor.role != "chosen"]
    return fitted.recoded(
        fitted.design.with_regressors([*own, *(r for terms in chosen.values() for r in terms)])
    )


def _refuse_copies(cohort: Cohort, start: Fitted, chosen: Chosen) -> None:
    """A column that determines the treatment is no baseline column, and would leave no effect."""
    trial = _with(start, chosen)
    if chosen:
        gram, design = (
            cohort.passes.run(trial.sums([OBSERVED])).matrices[OBSERVED].gram,
            trial.design,
        )
        arms = [design.places[r.name] for r in design.regressors if r.parent == design.treatment]
        for name, terms in chosen.items():
            kept = independent(gram, [0, *(design.places[r.name] for r in terms), *arms])
            if not {*arms} <= {*kept}:
                raise InputError(
                    f"The `prognostic` column {name!r} determines the treatment "
                    f"{design.treatment!r}, so its effect could not be told from that column's. "
                    "Leave the column out."
                )


def _select(
    cohort: Cohort, fitted: Fitted, columns: Sequence[Candidate], chosen: Chosen, penalty: float
) -> None:
    passes, rows = cohort.passes, cohort.rows
    sound = dict(chosen)
    for done in range(_MOST_ROUNDS + 1):
        start = _with(fitted, chosen)
        fit = passes.run(refit(start, rows, far=set() if done else {*start.design.places}))
        fitted, sums = fit.fitted, fit.sums
        information = min(
            sums.observed**2 / max(sums.squares, 1e-300) * fitted.design.family.unit**2,
            rows.count / 4,
        )
        arms = {
            fitted.design.places[r.name]
            for r in fitted.design.regressors
            if r.parent == fitted.design.treatment
        }
        if not (fit.converged and information > 1.0 and sums.squares) or arms.intersection(
            unbounded(fit)
        ):
            chosen.clear()  # The last columns separate the outcome, or leave no optimum.
            chosen |= sound
            return
        sound = dict(chosen)
        if done == _MOST_ROUNDS:
            return
        options = _shortlist(cohort, _Residuals(fit, rows.count), columns, chosen, information)
        room = min(information / _INFORMATION_PER_COEFFICIENT, limits.COEFFICIENTS) - len(
            fitted.design.regressors
        )
        if not options or not (picked := _forward(cohort, fitted, options, penalty, room)):
            return
        chosen |= picked


def _shortlist(
    cohort: Cohort,
    source: _Residuals,
    columns: Sequence[Candidate],
    chosen: Chosen,
    information: float,
) -> list[list[Regressor]]:
    """Give the terms to try: the strongest columns' lines or levels, and splines that show."""
    passes, ranked = cohort.passes, []
    for _, coded in cohort.waves(columns):
        blocks = blocks_of(
            coded, source, passes.route.states // (passes.route.budget.threads + 1), 1
        )
        work = (read_block(source, block, cohort.most_bins) for block in blocks)
        for (found,) in passes.gather(work, row_bytes=ROW_BYTES, shared=[*coded, *source.inputs]):
            log_p, trends = (
                found.readings[:, read.LOG_MISFIT],
                np.nan_to_num(found.readings[:, read.OWN_TREND]),
            )
            promising = (log_p < math.log(0.03)) | (trends**2 > 4.0) | (len(columns) <= _SHORTLIST)
            for place in np.flatnonzero(promising & (log_p <= 0.0)).tolist():
                deviate = normal_deviate(log_p[place])
                curved = log_p[place] < LOG_MISFIT + 3.0 and trends[place] ** 2 < 0.8 * deviate**2
                options = _options(found, place, chosen, information if curved else None)
                ranked += [(max(deviate, abs(trends[place])), options)] * bool(options)
    ranked.sort(key=lambda pair: -pair[0])
    return [option for _, options in ranked[:_SHORTLIST] for option in options]


def _options(
    found: Read, place: int, chosen: Chosen, information: float | None
) -> list[list[Regressor]]:
    """Give the ways in which a column could join; a spline only with the `information` for one."""
    coded, code_rows = found.block.coded[place], found.code_rows(place)
    name, column = coded.candidate.name, coded.candidate.numbers
    assert isinstance(column, Column)
    lacking = [missing_indicator(name, column, "chosen")] * bool(code_rows[-1])
    if column.levels:
        return (
            []
            if name in chosen
            else [indicators(column, _contrasted(coded, code_rows[:-1]), "chosen") + lacking]
        )
    assert coded.knots is not None
    low, high = coded.candidate.numbers_of(coded.knots[[0, -1]]).tolist()
    if not 1e-70 < high - low < 1e70:
        return []
    options = [] if name in chosen else [[line(name, column, low, high, "chosen"), *lacking]]
    if information and coded.size > 2 and (name not in chosen or chosen[name][0].name == name):
        options.append(spline(coded, information, "chosen") + lacking)
    return options


def _contrasted(coded: Coded, code_rows: Floats) -> list[int]:
    """Give the levels that get a coefficient. The commonest and the rare ones are the reference."""
    levels: NDArray[np.int64] = np.arange(coded.size)
    if coded.grid is not None:  # An ordered factor, whose neighbouring levels may share a bin.
        lows, highs = (
            coded.candidate.ordering(keys).astype(np.int64) for keys in (coded.lows, coded.cuts)
        )
        levels = np.concatenate(
            [np.arange(low, high + 1) for low, high in zip(lows, highs, strict=True)]
        )
        code_rows = np.repeat(coded.grid[:, ROWS] / (highs - lows + 1), highs - lows + 1)
    common = levels[(code_rows >= FEWEST_ROWS) & (np.arange(levels.size) != code_rows.argmax())]
    return common.tolist() if common.size < 500 else []


def _forward(
    cohort: Cohort, fitted: Fitted, options: list[list[Regressor]], penalty: float, room: float
) -> Chosen:
    """Add the best option by its score test, given those before it, for as long as one pays."""
    known = fitted.design.places
    added = {r.name: r for option in options for r in option if r.name not in known}
    trial = fitted.recoded(
        fitted.design.with_regressors([*fitted.design.regressors, *added.values()])
    )
    sums, design = cohort.passes.run(trial.sums([OBSERVED])), trial.design
    gram, scores = sums.matrices[OBSERVED].gram, sums.gradient[design.family.size :].copy()
    sizes, dispersion, picked = np.diag(gram).copy(), sums.squares / gram[0, 0], Chosen()

    def absorb(places: Sequence[int]) -> None:
        slopes = solve(gram[np.ix_(places, places)], gram[places])
        scores[:] -= scores[places] @ slopes
        gram[:] -= gram[:, places] @ slopes

    absorb(independent(gram, [0, *(design.places[name] for name in known)]))
    while options:
        places = [
            independent(gram, [design.places[r.name] for r in option], 1e3 * sizes)
            for option in options
        ]
        gains = [
            scores[own] @ solve(gram[np.ix_(own, own)], scores[own]) / dispersion
            - _cost(len(own), penalty)
            if 0 < len(own) <= room
            else -math.inf
            for own in places
        ]
        if not gains[best := int(np.argmax(gains))] > 0.0:
            break
        absorb(places[best])
        option, room = options.pop(best), room - len(places[best])
        picked[option[0].parent] = option
    return picked


def _cost(coefficients: int, penalty: float) -> float:
    """The BIC's, unless a chi-square is as unlikely to pass less: it would bar any factor."""
    return min(
        coefficients * penalty,
        coefficients + 2.0 * math.sqrt(coefficients * penalty) + 1.5 * penalty,
    )
