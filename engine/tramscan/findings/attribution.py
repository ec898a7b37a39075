"""Second looks at the flags: which explain which, whether they rest on the scale, and VC terms."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tramscan.binning.candidates import Candidate
from tramscan.design.flexible import FlexiblePart
from tramscan.design.regressors import Regressor
from tramscan.design.splines import step
from tramscan.errors import FitError
from tramscan.families.choice import family_of
from tramscan.findings.analysis import Analysis, linear_covariates, null_of
from tramscan.findings.dependence import beyond_explaining, could_replace
from tramscan.findings.effects import carried
from tramscan.findings.ranking import Ranking, p_values
from tramscan.fit.classical import fit_design, without_effects
from tramscan.fit.widening import NETWORKS
from tramscan.kernels import readings as read
from tramscan.model.parameters import VaryingCoefficient
from tramscan.model.structure import modifiers_of
from tramscan.passes.features import Floats
from tramscan.passes.subsets import Thinned
from tramscan.scan.calibrated import scan_calibrated
from tramscan.scan.null import NullModel, fit_null
from tramscan.scan.tests import MOST_PROFILES, Tests

MOST_EXPLAINING = 10
_MOST_ADDED = 500  # Coefficients, whose cube each further rescan would cost.
_FEWEST_THINNED = 20_000
_LOG_UNDERFLOW = -750.0
_SMOOTH = 100.0  # The information for a spline of four pieces; finer errors flag no correlate.
_WEAKENED = 0.75  # Of its log p-value, at most, that an explained survivor keeps.


def _unmodelled_survivors(analysis: Analysis, ranking: Ranking) -> list[int]:
    """Give the survivors' rows but for VC modifiers, whose curves the null model has mended."""
    names, rows = modelled(analysis), np.flatnonzero(ranking.survives).tolist()
    return [row for row in rows if ranking.candidate(row).name not in names]


def _rescanned(
    analysis: Analysis, model: NullModel, ranking: Ranking, rows: Sequence[int]
) -> Floats:
    """Give some rows' log p-values under another null model; zero where nothing is left to test."""
    places, at = np.unique(ranking.candidate_at[rows], return_inverse=True)
    candidates = [ranking.candidates[place] for place in places]
    (tests,) = scan_calibrated(analysis.setting.cohort, [model], candidates, 0.0, 0)
    return np.array([one.log_p for one in tests])[ranking.column_at[rows], at]


def _with_modification(
    analysis: Analysis, model: NullModel, ranking: Ranking, *rows: int
) -> NullModel:
    """Refit with an effect that changes along these rows' candidates."""
    terms = {term.name: term for row in rows for term in _modification(model, ranking, row)}
    cohort = analysis.setting.cohort
    return cohort.passes.run(model.with_terms([*terms.values()], cohort.rows, far=True))


def _modification(model: NullModel, ranking: Ranking, row: int) -> list[Regressor]:
    """Let each contrast change along a row's candidate: by a spline and a step, or by level."""
    profile = ranking.profile(row)
    assert profile is not None
    candidate = profile.coded.candidate
    basis = model.own_terms(profile.coded, profile.code_rows, _SMOOTH)
    if candidate.ordered and profile.coded.size > len(basis) + 1:
        low, high = candidate.numbers_of(np.array(ranking.split(row)[:2])).tolist()
        basis += step(candidate.name, candidate.numbers, low, high)
    return model.modification(profile.coded, basis, model.contrasts)


def _thinned(analysis: Analysis, ranking: Ranking, deviate: float) -> Analysis | None:
    """Give a sample in which the weakest survivor still has this deviate, if it is far smaller.

    What they settle beyond doubt, all rows would settle the same way.
    """
    assert analysis.null is not None
    assert analysis.working is not None
    cohort, survivors = analysis.setting.cohort, np.flatnonzero(ranking.survives).tolist()
    stride = min(
        -2.0 * ranking.log_p[survivors].max() / deviate**2, cohort.rows.count / _FEWEST_THINNED
    )
    if stride < 3.0:
        return None
    design = analysis.working.fitted.design
    coded = cohort.encode(
        [*map(ranking.candidate, survivors), *linear_covariates(analysis.question, design)]
    )
    features = [*carried(analysis, analysis.working.fitted), *analysis.null.model.inputs, *coded]
    return analysis.on(cohort.where(Thinned(int(stride)), features))


def explain(analysis: Analysis, ranking: Ranking) -> dict[str, list[str | None]]:
    """Name the stronger survivors that explain each, and a correlate that could stand in for it."""
    rows = [row for row in _unmodelled_survivors(analysis, ranking) if ranking.profile(row)]
    safe = beyond_explaining(analysis, ranking, rows, MOST_EXPLAINING)
    if len(safe) < len(rows) > 1 and (few := _thinned(analysis, ranking, 20.0)):
        found = _explain(few, ranking, rows, safe, ranking.log_threshold - 25.0)
        if not any(found["interchangeable_with"]) and _holds(analysis, ranking, found):
            return found
    return _explain(analysis, ranking, rows, safe, ranking.log_threshold)


def _holds(analysis: Analysis, ranking: Ranking, found: dict[str, list[str | None]]) -> bool:
    """Say whether the survivors that a sample explained are explained on all rows too."""
    assert analysis.null is not None
    explained = {row: causes for row, causes in enumerate(found["explained_by"]) if causes}
    if not explained:
        return True
    leaders = [
        row
        for row in _unmodelled_survivors(analysis, ranking)
        if row not in explained
        and any(f", {ranking.candidate(row).name}, " in f", {one}, " for one in explained.values())
    ]
    with suppress(FitError):
        model = _with_modification(analysis, analysis.null.model, ranking, *leaders)
        after = _rescanned(analysis, model, ranking, list(explained))
        return all(
            _is_explained(log_p, ranking.log_p[row], ranking.log_threshold)
            for row, log_p in zip(explained, after, strict=True)
        )
    return False


def _is_explained(log_p: float, before: float, log_threshold: float) -> bool:
    return not log_p <= log_threshold and not log_p < _WEAKENED * before


def _explain(
    analysis: Analysis, ranking: Ranking, waiting: list[int], safe: set[int], log_threshold: float
) -> dict[str, list[str | None]]:
    """Put the strongest survivor's modification into the model, rescan the others, and repeat.

    Those that are `safe` may explain others, but need no rescan themselves.
    """
    assert analysis.null is not None
    explained: list[str | None] = [None] * len(ranking.log_p)
    rivals, model, log_p = explained.copy(), analysis.null.model, ranking.log_p.copy()
    causes: dict[int, list[str]] = {row: [] for row in waiting}
    widest = model.fitted.design.width + _MOST_ADDED

    def fails(after: float, row: int) -> bool:
        return _is_explained(after, ranking.log_p[row], log_threshold)

    with suppress(FitError):
        for _ in range(MOST_EXPLAINING if waiting else 0):
            leader = min(waiting, key=log_p.__getitem__)
            name = ranking.candidate(leader).name
            waiting = [row for row in waiting if ranking.candidate(row).name != name]
            doubted = [row for row in waiting if row not in safe]
            if not doubted or model.fitted.design.width > widest:
                break
            earlier, model = model, _with_modification(analysis, model, ranking, leader)
            for row, after in zip(
                doubted, _rescanned(analysis, model, ranking, doubted), strict=True
            ):
                causes[row] += [name] * (not after < 0.9 * log_p[row])
                explained[row], log_p[row] = (
                    ", ".join(causes[row]) or None if fails(after, row) else None,
                    after,
                )
            column = ranking.column_at[leader]
            gone = [row for row in waiting if explained[row] and ranking.column_at[row] == column]
            if gone and _stands_in(analysis, earlier, ranking, gone[0], leader):
                rivals[leader] = ranking.candidate(gone[0]).name
            if not (waiting := [row for row in waiting if not explained[row]]):
                break
    return {"explained_by": explained, "interchangeable_with": rivals}


def _stands_in(
    analysis: Analysis, model: NullModel, ranking: Ranking, rival: int, leader: int
) -> bool:
    """Say whether a rival's modification leaves nothing of the leader's."""
    if not could_replace(ranking, rival, leader):
        return False
    wider = _with_modification(analysis, model, ranking, rival)
    return not _rescanned(analysis, wider, ranking, [leader])[0] < math.log(ranking.alpha)


def other_scale(analysis: Analysis, ranking: Ranking) -> Floats:
    """Give each survivor's p-value when the effect is measured on the family's other scale."""
    if (
        analysis.family.other_scale
        and ranking.survives.any()
        and (few := _thinned(analysis, ranking, 52.0))
    ):
        log_p = _on_other_scale(few, ranking)
        if (log_p[ranking.survives] < _LOG_UNDERFLOW).all():
            return p_values(log_p)
    return p_values(_on_other_scale(analysis, ranking))


def _on_other_scale(analysis: Analysis, ranking: Ranking) -> Floats:
    assert analysis.null is not None
    assert analysis.working is not None
    found, rows = (
        np.full(len(ranking.log_p), np.nan),
        _unmodelled_survivors(analysis, ranking)[:MOST_PROFILES],
    )
    cohort, design, effect = (
        analysis.setting.cohort,
        analysis.working.fitted.design,
        analysis.family.other_scale,
    )
    if not (rows and effect):
        return found
    outcome, passes = replace(analysis.outcome, effect=effect), cohort.passes
    with suppress(FitError):
        family, marginal = passes.run(family_of(outcome).start(outcome, cohort.rows))
        fit = passes.run(
            fit_design(
                without_effects(replace(design, family=family), marginal),
                cohort.rows,
                strict=False,
            )
        )
        found[rows] = _rescanned(analysis, null_of(analysis, fit), ranking, rows)
    return found


def modelled(analysis: Analysis) -> list[str]:
    """Name the modifiers that a VC term of the scanned column has."""
    terms = [term for term in analysis.node.terms if isinstance(term, VaryingCoefficient)]
    return [
        name for term in terms if term.treatment in analysis.columns for name in modifiers_of(term)
    ]


def check_learnt_curves(analysis: Analysis, candidates: Sequence[Candidate], tests: Tests) -> None:
    """Test each modifier of a VC term against the curve that the term learnt, in `tests`.

    The null model mends that curve so that its correlates do not flag, and so cannot show its
    errors.
    """
    assert analysis.null is not None
    model, cohort, names = analysis.null.model, analysis.setting.cohort, modelled(analysis)
    design, offset = model.fitted.design, FlexiblePart(analysis.model, analysis.node, "offset")
    for at, candidate in enumerate(candidates):
        if candidate.name not in names:
            continue
        kept = (
            r
            for r in design.regressors
            if r.name != NETWORKS and (r.role, r.parent) != ("modifier", candidate.name)
        )
        start = model.fitted.recoded(replace(design.with_regressors(kept), offset=offset))
        learnt = cohort.passes.run(fit_null(start, model.scanned, cohort.rows, plain=model.plain))
        ((own,),) = scan_calibrated(cohort, [learnt], [candidate], 0.0, 1)
        tests.readings[at], tests.splits[at] = own.readings[0], own.splits[0]
        if own.log_p[0] < math.log(analysis.question.alpha):
            tests.profiles[at] = own.profiles[0]
        else:
            tests.readings[at, read.STATUS] = read.MODELLED
            tests.profiles.pop(at, None)
