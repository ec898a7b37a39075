"""Standard errors, odds ratios and influence."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tramscan
from tests import cohorts, naive

TERMS = ["t", "x1", "x2", "stage[II]", "stage[III]"]


def regressors(data):
    return data[TERMS[:3]].assign(second=data.stage == "II", third=data.stage == "III")


@pytest.mark.parametrize("cluster", [None, "hospital"])
@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("kind", ["binary", "ordinal"])
def test_errors_equal_a_twin(kind, weights, cluster, tmp_path):
    data = cohorts.cohort(kind).assign(x2=lambda data: 3 + 2 * data.x2)
    table = cohorts.run(data, tmp_path, weights=weights, cluster=cluster).coefficients
    twin = naive.fit_ordinal(data.y, regressors(data), data.get(weights))
    robust = twin.robust_errors(data.get(cluster))
    assert table.term.tolist() == TERMS
    np.testing.assert_allclose(
        table[["estimate", "se", "se_robust"]].T, [twin.coefficients, twin.errors, robust], 1e-6
    )
    reach = stats.t.ppf(0.975, 39) if cluster else stats.norm.ppf(0.975)
    margin = reach * (robust if weights or cluster else twin.errors)
    ratios = table[["odds_ratio_low", "odds_ratio", "odds_ratio_high"]]
    np.testing.assert_allclose(
        np.log(ratios).T, twin.coefficients + np.outer([-1, 0, 1], margin), 1e-5
    )


def test_a_continuous_outcome_gives_the_odds_of_a_higher_value(tmp_path):
    table = cohorts.run(cohorts.cohort("continuous", 20_000), tmp_path).coefficients
    truth = np.array([0.5, 0.7, -0.4, 0.0, 0.5])
    assert (np.abs(table.estimate + truth) < 3 * table.se).all()
    np.testing.assert_allclose(table.odds_ratio, np.exp(-table.estimate))
    np.testing.assert_allclose(table.se_robust, table.se, rtol=0.03)
    assert (table.odds_ratio_low < table.odds_ratio).all()


def test_integer_weights_are_repeated_rows():
    data = cohorts.cohort("ordinal").assign(weight=lambda data: data.hospital % 4)
    weighted = cohorts.fit(data, weights="weight")
    repeated = cohorts.fit(data.loc[data.index.repeat(data.weight)])
    np.testing.assert_allclose(*map(cohorts.coefficients, (weighted, repeated)))
    assert weighted.convergence["y"].rows_dropped == (data.weight == 0).sum()


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_the_scale_of_the_weights_is_immaterial(kind, scale, tmp_path):
    data = cohorts.cohort(kind, effect=lambda data: data.u)
    keys = {"weights": "weight", "candidates": ["u", "site"], "misfit": True, "subgroups": True}
    expected = cohorts.run(data, tmp_path, **keys)
    found = cohorts.run(data.assign(weight=scale * data.weight), tmp_path, **keys)
    for name in ("coefficients", "scan", "subgroups"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("kind", cohorts.KINDS)
def test_influence_follows_leaving_one_row_out(kind, weights, tmp_path):
    data = cohorts.cohort(kind, 1000)
    data.loc[3, "x1"] = np.nan
    results = cohorts.run(data, tmp_path, influence=True, weights=weights, keep=["hospital"])
    influence = pd.read_parquet(tmp_path / "results" / "influence")
    assert list(influence) == ["row", "hospital", *TERMS]
    assert influence.row[influence.t.isna()].tolist() == [3]
    leader = results.run["outcomes"]["y"]["most_influential"]["t"][0]["row"]
    assert leader == influence.t.abs().idxmax()
    rows = [leader, *range(50, 1000, 100)]
    refits = [cohorts.coefficients(cohorts.fit(data.drop(row), weights=weights)) for row in rows]
    changes = results.coefficients.estimate.to_numpy() - refits
    error = np.linalg.norm(influence.loc[rows, TERMS] - changes) / np.linalg.norm(changes)
    assert error < 0.08


def test_too_few_clusters_are_said_plainly(tmp_path):
    data = cohorts.cohort("binary", effect=lambda data: 2 * data.u)
    results = cohorts.run(data, tmp_path, cluster="site", candidates=["u"], misfit=True, tree=True)
    assert results.scan.status.tolist() == ["too few clusters"]
    assert results.scan[["p_value", "misfit_p"]].isna().all(axis=None)
    assert results.coefficients[["se_robust", "odds_ratio_low"]].isna().all(axis=None)
    assert "5 clusters are too few" in results.run["notices"][0]
    assert results.tree.status.tolist() == ["too few clusters"]


def test_clusters_take_their_p_value_from_999_repeats():
    data = cohorts.cohort("binary", effect=lambda data: 3 * data.u)
    table = tramscan.effect_modifier_scan(
        cohorts.fit(data), data, "y", t="t", candidates=["u", "site"], cluster="hospital"
    )
    np.testing.assert_allclose(table.p_value, table.p_resampled)
    assert table.p_value["u"] == pytest.approx(0.001)
