"""Every family's sums and rows, against finite differences of a twin's log-likelihood."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests import cohorts, naive
from tests.routes import passes_over
from tramscan.design.design import Design, Fitted
from tramscan.design.family import Outcome
from tramscan.design.regressors import Regressor
from tramscan.design.splines import indicators, missing_indicator, pieces
from tramscan.families.choice import family_of
from tramscan.kernels import tiles
from tramscan.passes.features import Column
from tramscan.passes.steps import locally
from tramscan.storage.chunks import Chunk

KINDS = tiles.OBSERVED, tiles.OUTER
WEIGHT_SCALE = 0.7


def numbered(name, count):
    return Column(name, tuple(map(str, range(count))))


def outcome_of(family):
    keys, levels = cohorts.FAMILIES[family], {"binary": 2, "ordinal": 5}.get(family)
    columns = {key: Column(keys[key]) for key in ("event", "entry", "exposure") if key in keys}
    strata = Column("sex", ("f", "m")) if "baseline_by" in keys else None
    effect = keys.get("effect", "hazard_ratio" if "event" in keys else "odds_ratio")
    return Outcome(
        numbered("y", levels) if levels else Column("y"), effect, baseline_by=strata, **columns
    )


def regressors_of(data):
    """Give each form of regressor with its dense column. Two factors and two splines are sparse."""
    x1, gappy, ward, t = Column("x1"), Column("gappy"), numbered("ward", 15), Column("t")
    stage, clinic = Column("stage", ("I", "II", "III")), numbered("clinic", 16)
    pairs = {
        Regressor("x1", "x1", x1, center=3.0, scale=0.5): (data.x1 - 3) / 2,
        Regressor("piece", "gappy", gappy, center=0.2, low=-0.5, high=1.0): data.gappy.clip(-0.5, 1)
        - 0.2,
        missing_indicator("gappy", gappy, "term"): data.gappy.isna(),
        Regressor("t:x1", "x1", x1, times=t): data.t * data.x1,
        indicators(stage, [2])[0]: data.stage == "III",
    }
    pairs |= {r: data.clinic == r.level for r in indicators(clinic, [0, *range(2, 16)])}
    pairs |= {
        replace(r, times=t): data.t * (data.ward == r.level) for r in indicators(ward, range(1, 15))
    }
    for name, knots, times in (
        ("gappy", [-3, -1, -0.2, 0.1, 0.6, 3], None),
        ("u", np.linspace(-2, 2, 11), t),
    ):
        for r in pieces(name, Column(name), knots, 0.05, "curve"):
            if times is None:  # As in a null model, where a candidate may be infinite.
                r = replace(r, low=max(r.low, knots[0]), high=min(r.high, knots[-1]))
            own = (data[name].clip(r.low, r.high) - r.center) * r.scale
            pairs[replace(r, times=times)] = own * data.t if times else own
    return {regressor: column.fillna(0).to_numpy(float) for regressor, column in pairs.items()}


@dataclass
class Case:
    """Parameters away from the optimum, with weights and an offset."""

    family: str
    data: pd.DataFrame
    fitted: Fitted

    def __post_init__(self):
        dense = {regressor.name: own for regressor, own in regressors_of(self.data).items()}
        self.x = np.column_stack(
            [np.ones(len(self.data)), *map(dense.get, self.fitted.design.places)]
        )
        self.weights = WEIGHT_SCALE * self.data.weight.to_numpy()
        self.chunk = Chunk(
            0, len(self.data), {name: pa.array(own) for name, own in self.data.items()}
        )

    def sums(self, parameters=None, kinds=()):
        fitted = self.fitted if parameters is None else replace(self.fitted, parameters=parameters)
        return locally(fitted.sums(kinds), self.chunk)

    def rows(self, forms):
        return self.fitted.rows(self.chunk, self.fitted.constants(expected=True), forms)

    def twin(self, parameters):
        """Give each row's weighted log-likelihood, by way of the intercept that a model stores."""
        family = self.fitted.design.family
        baseline, coefficients = np.split(parameters, [family.size])
        shift = self.x[:, 1:] @ coefficients[1:] + self.data.offset.to_numpy()
        intercept, keys = family.stored(baseline, coefficients[0]), cohorts.FAMILIES[self.family]
        return self.weights * naive.likelihood_rows(intercept, shift, self.data, **keys)


@cache
def make_case(family, rows=tiles.TILE + 19):
    data, rng = cohorts.family_cohort(family, rows), np.random.default_rng(rows)
    data["gappy"], data["offset"] = data.u.mask(data.v > 1), 0.3 * data.v
    data.loc[[3, 4], "gappy"] = np.inf, -np.inf
    data["clinic"], data["ward"] = (
        (data.hospital % 16).mask(data.v < -1.5),
        rng.integers(0, 15, rows),
    )
    if "event" in data:  # Some intervals are then ties, and others are not.
        data["y"] = data.y.where(data.v > 0, np.ceil(4 * data.y) / 4)
    outcome = outcome_of(family)
    with passes_over(data) as passes:
        own, start = passes.run(
            family_of(outcome, classic=family == "bernstein").start(outcome, passes.rows)
        )
    regressors = tuple(regressors_of(data))
    design = Design("y", own, regressors, Column("offset"), Column("weight"), WEIGHT_SCALE)
    start *= rng.uniform(0.999, 1.001, start.size)
    return Case(family, data, Fitted(design, np.append(start, rng.normal(0, 0.3, len(regressors)))))


def assert_close(found, expected, share=1e-6):
    np.testing.assert_allclose(found, expected, rtol=share, atol=share * np.abs(expected).max())


def in_knots(case):
    """Give the changes that unit steps in the parameters make in the kernel's own."""
    fitted, changes = case.fitted, np.eye(case.fitted.design.width)
    family = fitted.design.family
    changes[: family.size] = family.to_knots(fitted.baseline, changes[: family.size])
    return changes


@pytest.fixture(params=cohorts.FAMILIES)
def case(request):
    return make_case(request.param)


def test_the_value_the_gradient_and_the_products_of_scores(case):
    parameters, sums = case.fitted.parameters, case.sums(kinds=KINDS)
    scores, changes = naive.jacobian(case.twin, parameters), in_knots(case)
    assert sums.log_likelihood == pytest.approx(case.twin(parameters).sum(), rel=1e-8)
    assert_close(sums.gradient, scores.sum(axis=0))
    assert_close(changes.T @ sums.matrices[tiles.OUTER].times(changes), scores.T @ scores)
    forms = np.pad(changes.T, ((0, 0), (not case.fitted.design.family.size, 0)))
    assert_close(case.rows(np.ascontiguousarray(forms))[tiles.ROW_FORMS :].T, scores)


def test_the_hessian(case):
    parameters = case.fitted.parameters
    found = case.sums(kinds=KINDS).matrices[tiles.OBSERVED].times(np.eye(parameters.size))
    assert_close(found, -naive.jacobian(lambda point: case.sums(point).gradient, parameters))


def test_each_rows_score_and_information(case):
    parameters, sums, size = (
        case.fitted.parameters,
        case.sums(kinds=KINDS),
        case.fitted.design.family.size,
    )
    rows, step = case.rows(np.eye(case.x.shape[1])), 1e-3 * case.fitted.design.family.unit
    up, here, down = (
        case.twin(parameters + move * (np.arange(parameters.size) == size))
        for move in (step, 0, -step)
    )
    assert_close(rows[tiles.ROW_SCORE], (up - down) / (2 * step))
    assert_close(rows[tiles.ROW_OBSERVED], (2 * here - up - down) / step**2)
    assert_close(rows[tiles.ROW_WEIGHT], case.weights, 1e-15)
    assert_close(rows[tiles.ROW_FORMS :].T, case.x, 1e-14)
    assert sums.observed == pytest.approx(rows[tiles.ROW_OBSERVED].sum())
    assert sums.squares == pytest.approx(np.sum(rows[tiles.ROW_SCORE] ** 2))
    if case.family == "bernstein":
        return
    expected = rows[tiles.ROW_OBSERVED]
    if case.family in ("ordinal", "ranks"):
        shift = case.x @ case.fitted.coefficients + case.data.offset.to_numpy()
        expected = case.weights * naive.ordinal_information(shift, case.fitted.baseline[1:-1])
    np.testing.assert_allclose(rows[tiles.ROW_EXPECTED], expected, rtol=2e-3)


@pytest.mark.parametrize("cut", [1, 7, tiles.TILE, tiles.TILE + 1])
def test_the_sums_of_two_parts_add_up(case, cut):
    parts = [
        replace(case, data=data).sums(kinds=KINDS) for data in (case.data[:cut], case.data[cut:])
    ]
    whole = case.sums(kinds=KINDS)
    assert_close(parts[0].gradient + parts[1].gradient, whole.gradient, 1e-12)
    for kind in whole.matrices:
        first, second, both = (
            one.matrices[kind].times(
                np.eye(len(one.matrices[kind].gram) + len(one.matrices[kind].band))
            )
            for one in (*parts, whole)
        )
        assert_close(first + second, both, 1e-12)


@pytest.mark.parametrize("reach", [40, 150, 800, 1e6])
@pytest.mark.parametrize("family", ["binary", "ordinal", "ranks", "bernstein"])
def test_far_logistic_tails(family, reach):
    case = make_case(family)
    case = replace(case, data=case.data.assign(offset=np.linspace(-reach, reach, len(case.data))))
    parameters, sums = case.fitted.parameters, case.sums(kinds=KINDS)
    assert sums.log_likelihood == pytest.approx(case.twin(parameters).sum(), rel=1e-10)
    assert_close(sums.gradient, naive.jacobian(case.twin, parameters, 1e-4).sum(axis=0), 1e-4)
    assert (
        np.linalg.eigvalsh(sums.matrices[tiles.OBSERVED].times(np.eye(parameters.size)))[0] > -1e-9
    )


def test_the_information_keeps_its_digits_for_a_rare_outcome():
    case = make_case("binary")
    case = replace(case, data=case.data.assign(offset=np.linspace(-90, 90, len(case.data))))
    shift = case.x @ case.fitted.coefficients + case.data.offset
    found = case.rows(np.empty((0, 0)))[tiles.ROW_EXPECTED]
    np.testing.assert_allclose(found, case.weights * 0.25 / np.cosh(shift / 2) ** 2)


@pytest.mark.parametrize("family", ["hazard", "delayed"])
def test_grouped_times_have_the_chance_of_their_interval(family):
    case = make_case(family)
    with passes_over(case.data) as passes:
        exact = passes.run(case.fitted.design.family.exact(passes.rows))
    grouped = replace(
        case, fitted=Fitted(replace(case.fitted.design, family=exact), case.fitted.parameters)
    )
    keys, parameters = cohorts.FAMILIES[family], case.fitted.parameters
    strata = (case.data.sex == "m") * 1 if "baseline_by" in keys else 0 * case.data.t
    own = (
        strata.to_numpy(int),
        np.searchsorted(exact.intervals[1], case.data.y).clip(max=exact.intervals.shape[1] - 1),
    )
    cells = pd.Series(list(zip(*own, strict=True)))
    tied = (case.data.event == 1) & (case.data.event.groupby(cells).transform("sum") > 1)
    tied &= np.equal(*exact.intervals)[own[1]]
    assert tied.sum() > 50

    def twin(point):
        baseline, coefficients = np.split(point, [exact.size])
        hazards = exact.stored(baseline, 0.0).values.reshape(-1, exact.intervals.shape[1])
        m = np.where(tied, hazards[own] * np.exp(case.x @ coefficients + case.data.offset), 1.0)
        return grouped.twin(point) + case.weights * tied.to_numpy() * (
            np.log(-np.expm1(-m) / m) + m / 2
        )

    sums = grouped.sums(kinds=KINDS[:1])
    assert sums.log_likelihood == pytest.approx(twin(parameters).sum(), rel=1e-8)
    assert_close(sums.gradient, naive.jacobian(twin, parameters).sum(axis=0))
    found = sums.matrices[tiles.OBSERVED].times(np.eye(parameters.size))
    assert_close(found, -naive.jacobian(lambda point: grouped.sums(point).gradient, parameters))
