"""Subgroups that are small, lopsided or chosen beforehand, against explicit refits."""

import numpy as np
import pandas as pd
import pytest

from tests.scan import naive_fits
from tests.scan.twins import ranks_of, regressors
from tests.system import trials

RATIOS = ["odds_ratio_low", "odds_ratio", "odds_ratio_high"]


def subgroups(data, kind, candidate, **keys):
    results = trials.analyse(data, kind, candidates=[candidate], subgroups=True, **keys)
    assert results.scan.flag[0]
    return results.scan.iloc[0], results.subgroups


def refits(data, groups, columns=slice(None)):
    """Give the odds ratio of each group of an ordinal outcome, between the ends of its interval."""
    found = []
    for own in naive_fits.indicators(groups).T > 0:
        fit = naive_fits.fit("ordinal", data[own], regressors(data[own])[:, columns])
        found.append(fit.slopes[0] + np.array([-1, 0, 1]) * 1.959964 * fit.covariance[0, 0] ** 0.5)
    return np.exp(found)


def test_rows_that_lack_the_candidate_are_in_neither_group():
    data = trials.trial("ordinal", 4000, effect=lambda data: np.where(data.u > 0.5, 1.5, -0.3))
    data["u"] = data.u.mask(data.v > 1.2)
    row, table = subgroups(data, "ordinal", "u")
    data = data.dropna(subset="u")
    assert table.group.tolist() == [f"<= {row.split}", f"> {row.split}"]
    np.testing.assert_allclose(table[RATIOS], refits(data, data.u > float(row.split)), 1e-5)


def test_a_treatment_in_other_units():
    data = trials.trial("binary", effect=lambda data: 1.5 * (data.u > 0))
    row, table = subgroups(data.assign(t=100 + 2 * data.t), "binary", "u")
    np.testing.assert_allclose(table[RATIOS] ** 2, refits(data, data.u > float(row.split)), 1e-5)


def test_a_candidate_that_is_also_a_covariate():
    data = trials.trial("binary", 3000, effect=lambda data: 2.0 * (data.stage == "II"))
    table = subgroups(data, "binary", "stage")[1]
    np.testing.assert_allclose(table[RATIOS], refits(data, data.stage, slice(3)), rtol=1e-5)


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
def test_a_subgroup_without_an_estimate(level, column, value, only_treated, status):
    data = trials.trial("binary", 3000, effect=lambda data: 2.0 * (data.site == "q"))
    data.loc[(data.site == level) & (data.t >= only_treated), column] = value
    table = subgroups(data, "binary", "site")[1]
    others, lacking = data[data.site != level], table[table.status != "ok"]
    assert lacking.n.tolist() == [len(data) - len(others)]
    assert status in lacking.status.item()
    assert lacking[RATIOS].isna().all(axis=None)
    np.testing.assert_allclose(table.drop(lacking.index)[RATIOS], refits(others, others.site), 1e-5)


@pytest.mark.parametrize(("kind", "events"), [("hazard", "died"), ("rate", "y")])
@pytest.mark.parametrize("arms", [[0], [1], [0, 1]])
def test_a_rate_needs_events_in_both_arms(kind, events, arms):
    data = trials.trial(kind)
    data.loc[(data.site == "s") & data.t.isin(arms), events] = 0
    table = trials.analyse(data, kind, prespecified=["site"]).prespecified.set_index("group")
    assert "no events" in table.status["s"]
    assert table[trials.effect_name(kind)].isna().to_dict() == {g: g == "s" for g in table.index}


@pytest.mark.parametrize("candidate", ["sex", "number"])
def test_a_classic_peak_inside_the_last_tie_still_gives_two_sides(candidate):
    data = trials.trial("binary").sort_values("y")
    data["sex"] = np.where(data.u < -0.8, "f", "m")
    data["number"] = ranks_of(data.sex)
    table = subgroups(data, "binary", candidate, method="classic")[1]
    assert table.n.tolist() == np.bincount(data.number).tolist()
    np.testing.assert_allclose(table[RATIOS], refits(data, data.sex), rtol=1e-5)


def test_a_subgroup_inside_one_cluster_has_no_interval():
    data = trials.trial("binary", 8000).assign(country=lambda data: data.hospital.clip(upper=1))
    table = trials.analyse(
        data, "binary", cluster="hospital", prespecified=["country"]
    ).prespecified
    assert table.status.tolist() == ["ok", "too few clusters", "ok"]
    assert table[["odds_ratio_low", "odds_ratio_high"]].iloc[1].isna().all()
    assert table.p_interaction.isna().all()


@pytest.mark.parametrize("events", [0, 2])
def test_a_rare_level_borrows_the_slopes(events):
    data = trials.trial("binary", 5000)
    rare = pd.DataFrame({"t": [0] * 10 + [1] * 10, "y": 1 * np.r_[range(10), range(10)]})
    rare["y"] = 1 * (rare.y < np.where(rare.t, events, 6))
    columns = ["t", "y", "site", "x1", "x2", "stage"]
    data.loc[:19, columns] = rare.assign(site="z", x1=0.0, x2=0.0, stage="I")
    row = trials.analyse(data, "binary", prespecified=["site"]).prespecified.iloc[-1]
    if events:
        error = np.sqrt(1 / 6 + 1 / 4 + 1 / 2 + 1 / 8)
        expected = np.exp(np.array([-1.959964, 0, 1.959964]) * error) / 6
        np.testing.assert_allclose(row[RATIOS].astype(float), expected, rtol=1e-5)
    else:
        assert "no events" in row.status


def test_prespecified_cuts_belong_to_the_lower_group():
    data = trials.trial("ordinal").assign(age=lambda data: np.round(60 + 10 * data.u))
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.hospital, "D")
    listed = [{"age": [50, 65]}, {"day": ["2024-01-31"]}, {"visits": [0.5]}, "v"]
    table = trials.analyse(data, "ordinal", prespecified=listed).prespecified[1:]
    assert table.group[:3].tolist() == ["<= 50", "50 to 65", "> 65"]
    groups = np.digitize(data.age, [50, 65], right=True), data.hospital > 30, data.visits > 0
    expected = [refits(data, own) for own in (*groups, data.v > data.v.median())]
    np.testing.assert_allclose(table[RATIOS], np.vstack(expected), rtol=1e-5)


def test_pure_noise_costs_only_a_few_refits():
    data = trials.trial("binary")
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(len(data), 400))).add_prefix("g")
    results = trials.analyse(data.join(noise), "binary", candidates=["g*"], subgroups=True)
    assert results.scan.flag.sum() > 10
    assert results.subgroups.candidate.unique().tolist() == results.scan.candidate[:6].tolist()


def test_tiny_arms_give_no_interval_and_no_tiny_p_interaction():
    found, shares = [], [0.4, 0.25, 0.15, 0.08, 0.05, 0.03, 0.02, 0.02]
    for rng in map(np.random.default_rng, range(20)):
        t, segment = 1 * (rng.random(2000) < 0.05), rng.choice(list("abcdefgh"), 2000, p=shares)
        data = pd.DataFrame({"y": 0.3 * t + rng.normal(size=2000), "t": t, "u": segment})
        found += [
            trials.analyse(data, "difference", covariates=[], prespecified=["u"]).prespecified
        ]
    assert sum(table.p_interaction[1] < 0.05 for table in found) < 4
    groups = pd.concat(found)
    assert groups.difference_low[groups.n_treated < 5].isna().all()
    small = groups[groups.n_treated.between(5, 15)]
    assert ((small.difference_low < 0.3) & (small.difference_high > 0.3)).mean() > 0.88


def test_p_interaction_sees_a_modifier_within_clusters():
    rng = np.random.default_rng(0)
    school, sex = np.arange(4000) // 100, rng.integers(2, size=4000)
    y = school % 2 * (0.5 + 0.35 * sex) + rng.normal(size=40)[school] + rng.normal(size=4000)
    data = pd.DataFrame({"y": y, "t": school % 2, "school": school, "u": sex})
    keys = {"covariates": [], "cluster": "school", "prespecified": ["u"]}
    assert trials.analyse(data, "difference", **keys).prespecified.p_interaction[1] < 0.001


def test_p_interaction_needs_no_finite_estimate():
    data = trials.trial("binary", 1500).assign(carrier=lambda data: data.index < 60)
    data.loc[data.carrier, "y"] = data.t[data.carrier]
    table = trials.analyse(data, "binary", prespecified=["carrier"]).prespecified
    assert table.odds_ratio.isna().tolist() == [False, False, True]
    assert table.p_interaction[1] < 1e-4


def test_p_interaction_allows_for_a_variable_that_confounds_within_its_groups():
    rng = np.random.default_rng(0)
    u = rng.normal(size=10_000)
    t = 1 * (u + rng.logistic(size=u.size) > 0)
    data = pd.DataFrame({"y": np.exp(u) + t + rng.normal(size=u.size), "t": t, "u": u})
    results = trials.analyse(data, "difference", covariates=[], prespecified=["u"])
    assert results.prespecified.p_interaction[1] > 0.01
