"""On a long table a sample guides Newton's method, which must end where it would have alone."""

from functools import cache

import numpy as np
import pytest

import tramscan
from bench.cohorts import NULL
from bench.effects import COHORTS, EFFECT
from tests import cohorts
from tests.fit.test_classical import assert_scores_sum_to_zero
from tramscan.fit import newton

SHORT, COPIES = 2048, 70


@pytest.fixture
def guides(monkeypatch):
    """Record whether each fit had a guide."""
    used, original = [], newton._guide

    def recorded(*arguments):
        guide = yield from original(*arguments)
        used.append(guide is not None)
        return guide

    monkeypatch.setattr(newton, "_guide", recorded)
    return used


def columns_of(family, data):
    return data[
        [
            "y",
            "t",
            *cohorts.COVARIATES,
            *(name for name in cohorts.FAMILIES[family].values() if name in data),
        ]
    ]


@pytest.mark.parametrize("family", ["binary", "ordinal", "ranks", "rate", "lift", "difference"])
def test_copies_of_a_short_table_give_its_estimates(family, guides):
    short = columns_of(family, cohorts.family_cohort(family, SHORT))
    long = short.iloc[np.random.default_rng(0).permutation(SHORT * COPIES) % SHORT]
    found = cohorts.analyse(family, long, candidates=["stage"]).coefficients
    assert guides[0] == (family != "difference")  # One exact step solves least squares.
    expected = cohorts.analyse(family, short, candidates=["stage"]).coefficients
    np.testing.assert_allclose(found.estimate, expected.estimate, rtol=1e-6)
    share = 1e-6 if "effect" in cohorts.FAMILIES[family] else 1e-5
    np.testing.assert_allclose(found.se_robust * np.sqrt(COPIES), expected.se_robust, rtol=share)


@pytest.mark.parametrize("family", ["bernstein", "hazard", "delayed"])
def test_the_guide_does_not_move_the_optimum(family, guides, monkeypatch):
    data = columns_of(family, cohorts.family_cohort(family, SHORT * COPIES))
    found = cohorts.fit_family(family, data)
    monkeypatch.setattr(newton, "_SAMPLED_FROM", np.inf)
    expected = cohorts.fit_family(family, data)
    assert guides == [True, False]
    np.testing.assert_allclose(*map(cohorts.coefficients, (found, expected)), atol=1e-6)


@cache
def with_rare_levels(family):
    """A sample misses these levels, or sees one row of them."""
    data = columns_of(family, cohorts.family_cohort(family, SHORT * COPIES)).copy()
    rare = np.arange(8) * 17_001 + 17
    data.loc[rare, "stage"] = "IV"
    if family == "ordinal":
        data["y"] = 2 * data.y
        data.loc[rare[:3] + 1, "y"] = [-1, 3, 9]
    if family == "delayed":
        data.loc[rare + 2, "sex"] = "x"
    return data


@pytest.mark.parametrize("order", ["shuffled", "by outcome, on disk"])
@pytest.mark.parametrize("family", ["binary", "ordinal", "ranks", "bernstein", "delayed", "rate"])
def test_a_sample_that_misleads(family, order, tmp_path):
    source = data = with_rare_levels(family)
    if order != "shuffled":
        data.sort_values("y").to_parquet(source := tmp_path / "data.parquet", row_group_size=50_000)
    model = cohorts.fit_family(family, source, memory="20MB")
    assert_scores_sum_to_zero(model, data)
    assert model.convergence["y"].iterations <= 20


@pytest.mark.parametrize("family", ["ordinal", "ranks", "delayed"])
def test_levels_and_strata_that_the_sample_lacks(family, guides):
    data = with_rare_levels(family)
    data = data[data.stage != "IV"]
    if family == "ranks":
        data = data.assign(y=data.y.clip(0).mask(data.index == 77, -1.0))
    assert_scores_sum_to_zero(cohorts.fit_family(family, data), data)


@pytest.mark.parametrize("family", ["binary", "hazard", "rate"])
def test_a_wild_value_or_a_site_without_events_outside_the_sample(family):
    data = with_rare_levels(family).copy()
    data.loc[data.stage == "IV", "event" if "event" in data else "y"] = 0
    data.loc[1234, "x1"] = 1e9
    table = cohorts.analyse(family, data, candidates=["stage"]).coefficients.set_index("term")
    assert table.status[["t", "stage[IV]"]].tolist() == ["ok", "no finite estimate: separation"]
    assert_scores_sum_to_zero(cohorts.fit_family(family, data), data, ["t", "x2"])


def test_an_interval_of_which_the_sample_knows_next_to_nothing(guides):
    name = "delayed entry, two baselines"
    rng = np.random.default_rng([40, *f"hazard_ratio 200k: {name}".encode()])
    frame, keys = COHORTS["hazard_ratio"][name](200_000, rng)
    effect = tramscan.find_modifiers(frame, report=False, **keys).coefficients.iloc[0]
    assert guides[0]
    assert effect.estimate == pytest.approx(EFFECT, abs=3 * effect.se)


def test_outliers_that_the_sample_lacks(guides):
    rng = np.random.default_rng([8, *b"further 200k: Cauchy confounder"])
    frame, keys = NULL["Cauchy confounder"](200_000, rng)
    assert tramscan.find_modifiers(frame, report=False, **keys).scan.p_value[0] > 0.001
    assert guides[0]
