"""The odds ratios in flagged subgroups, against explicit refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests import cohorts, naive

RATIOS = ["odds_ratio_low", "odds_ratio", "odds_ratio_high"]


def subgroups(data, folder, candidate, **keys):
    results = cohorts.run(data, folder, candidates=[candidate], subgroups=True, **keys)
    assert results.scan.flag[0]
    return results.scan.iloc[0], results.subgroups


def explicit_design(data, groups, arms):
    """The covariates and the groups' own effects; last, the first of `arms` in each group."""
    member = np.eye(groups.max() + 1)[groups]
    columns = [data.x1, data.x2, data.stage == "II", data.stage == "III", member[:, 1:]]
    return np.column_stack([*columns, *(member * np.c_[arm] for arm in arms[::-1])]).astype(float)


def twin_ratios(data, groups, arms, weights=None, cluster=None):
    fit = naive.fit_ordinal(data.y, explicit_design(data, groups, arms), data.get(weights))
    errors = fit.robust_errors(data.get(cluster)) if weights or cluster else fit.errors
    reach = stats.t.ppf(0.975, 39) if cluster else stats.norm.ppf(0.975)
    logs = fit.coefficients[:, None] + np.outer(errors, [-reach, 0, reach])
    return np.exp(logs[-1 - groups.max() :])


@pytest.mark.parametrize("keys", [{}, {"weights": "weight"}, {"cluster": "hospital"}], ids=str)
@pytest.mark.parametrize("kind", ["binary", "ordinal"])
def test_a_planted_step_is_recovered(kind, keys, tmp_path):
    data = cohorts.cohort(kind, 5000, effect=lambda data: np.where(data.u > 0.5, 1.5, -0.3))
    data["u"] = data.u.mask(data.v > 1.2)
    row, table = subgroups(data, tmp_path, "u", **keys)
    assert float(row.split) == pytest.approx(0.5, abs=0.15)
    data = data.dropna()
    groups = (data.u > float(row.split)).to_numpy(int)
    assert table.n.tolist() == np.bincount(groups).tolist()
    np.testing.assert_allclose(table[RATIOS], twin_ratios(data, groups, [data.t], **keys), 1e-5)
    assert [row.odds_ratio_below, row.odds_ratio_above] == table.odds_ratio.tolist()
    np.testing.assert_allclose(np.log(table.odds_ratio), [-0.3, 1.5], atol=0.35)


def test_a_continuous_outcome_and_treatment(tmp_path):
    data = cohorts.cohort("continuous", 2000, effect=lambda data: 1.5 * (data.u > 0))
    row, table = subgroups(data.assign(t=100 + 2 * data.t), tmp_path, "u")
    groups = (data.u > float(row.split)).to_numpy(int)
    expected = naive.fit_continuous(data.y, explicit_design(data, groups, [2 * data.t]))[0][-2:]
    np.testing.assert_allclose(table.odds_ratio, np.exp(-expected), rtol=1e-4)


def test_each_level_with_three_arms(tmp_path):
    data = cohorts.cohort("ordinal", 3000, effect=lambda data: 2.0 * (data.site == "q"), arms=3)
    table = subgroups(data, tmp_path, "site")[1].query("column == 't[b]'")
    assert table.group.tolist() == list("pqrst")
    expected = twin_ratios(data, naive.ranks_of(data.site), [data.t == "b", data.t == "c"])
    np.testing.assert_allclose(table[RATIOS], expected, rtol=1e-5)


def test_a_candidate_that_is_also_a_covariate(tmp_path):
    data = cohorts.cohort("binary", 3000, effect=lambda data: 2.0 * (data.stage == "II"))
    table = subgroups(data, tmp_path, "stage")[1]
    design = np.delete(explicit_design(data, naive.ranks_of(data.stage), [data.t]), [2, 3], axis=1)
    expected = naive.fit_ordinal(data.y, design).coefficients[-3:]
    np.testing.assert_allclose(table.odds_ratio, np.exp(expected), rtol=1e-5)


@pytest.mark.parametrize("level", ["p", "s"])
@pytest.mark.parametrize(
    ("column", "value", "only_treated", "status"),
    [
        ("t", 0, False, "one arm"),
        ("t", 1, False, "one arm"),
        ("y", 0, False, "no events"),
        ("y", 0, True, "no events"),
        ("y", 1, True, "no events"),
    ],
)
def test_a_subgroup_without_an_estimate(level, column, value, only_treated, status, tmp_path):
    data = cohorts.cohort("binary", 3000, effect=lambda data: 2.0 * (data.site == "q"))
    data.loc[(data.site == level) & (data.t >= only_treated), column] = value
    table = subgroups(data, tmp_path, "site")[1].set_index("group")
    assert status in table.status[level]
    assert table.loc[level, RATIOS].isna().all()
    others = data[data.site != level]
    expected = twin_ratios(others, naive.ranks_of(others.site), [others.t])
    np.testing.assert_allclose(table.drop(level)[RATIOS], expected, rtol=0.1)


@pytest.mark.parametrize("candidate", ["sex", "number"])
def test_a_classic_peak_inside_the_last_tie_still_gives_two_sides(candidate, tmp_path):
    data = cohorts.cohort("binary").sort_values("y")
    data["sex"] = np.where(data.u < -0.8, "f", "m")
    data["number"] = groups = naive.ranks_of(data.sex)
    table = subgroups(data, tmp_path, candidate, method="classic")[1]
    assert table.n.tolist() == np.bincount(groups).tolist()
    np.testing.assert_allclose(table[RATIOS], twin_ratios(data, groups, [data.t]), rtol=1e-5)


def test_a_subgroup_inside_one_cluster_has_no_narrow_interval(tmp_path):
    data = cohorts.cohort("binary", 4000, effect=lambda data: 2.5 * (data.hospital > 19))
    data["country"] = np.array(list("abc"))[np.digitize(data.hospital, [1, 20])]
    lone = subgroups(data, tmp_path, "country", cluster="hospital")[1].iloc[0]
    plain = subgroups(data, tmp_path, "country")[1].iloc[0]
    widths = [np.log(row.odds_ratio_high / row.odds_ratio_low) for row in (lone, plain)]
    assert np.isnan(widths[0]) or widths[0] > 0.5 * widths[1], widths


@pytest.mark.parametrize("events", [0, 1])
def test_a_rare_level_of_a_long_table_is_fitted_in_full(events, tmp_path):
    data = cohorts.cohort("binary", 600_000, effect=lambda data: 1.0 * (data.site == "q"))
    rare = pd.DataFrame({"t": [0] * 4 + [1] * 4, "y": [1, 1, 1, 0, events, 0, 0, 0]})
    data.loc[:7, ["t", "y", "site", "x1", "x2", "stage"]] = rare.assign(
        site="z", x1=0.0, x2=0.0, stage="I"
    )
    row = subgroups(data, tmp_path, "site")[1].iloc[-1]
    if events:
        expected = np.exp(np.log(1 / 9) + np.array([-1.96, 0, 1.96]) * np.sqrt(8 / 3))
        np.testing.assert_allclose(row[RATIOS].astype(float), expected, rtol=0.1)
    else:
        assert "no events" in row.status, row[RATIOS].tolist()
