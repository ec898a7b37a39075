"""Subgroup trees: planted ones come back, and each rule holds the rows that it claims."""

import re

import numpy as np
import pytest

from tests import cohorts

CANDIDATES = ["x1", "u", "v", "site", "sex"]


def grown(data, folder, tree=True, **keys):
    results = cohorts.run(data, folder, candidates=CANDIDATES, tree=tree, **keys)
    return results.tree.set_index("node")


def meets(data, condition):
    name, sign, value, gaps = re.fullmatch(r"(\w+) (\S+) (.+?)( or missing)?", condition).groups()
    if sign in ("=", "in"):
        inside = data[name].isin(value.strip("{}").split(", "))
    else:
        inside = data[name] <= float(value) if sign == "<=" else data[name] > float(value)
    return inside | (data[name].isna() & bool(gaps))


def assert_nodes_are_refits(tree, data, **options):
    rows = {1: data}
    for number, node in tree.sort_index().iterrows():
        if number > 1:
            rows[number] = rows[node.parent][meets(rows[node.parent], node.condition)]
        assert node.n == len(rows[number])
        effect = cohorts.coefficients(cohorts.fit(rows[number], **options))[0]
        if data.y.nunique() < 20:
            assert np.log(node.odds_ratio) == pytest.approx(effect, abs=1e-6)
        else:  # A node keeps the root's domain for `h`.
            assert np.log(node.odds_ratio) == pytest.approx(-effect, abs=0.02)
    assert tree.n[tree.leaf].sum() == len(data)


def two_levels(data):
    return np.where(data.u <= 0, -1.0, np.where(data.site.isin(["q", "t"]), 2.5, 0.8))


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize(("kind", "rows"), [("binary", 8000), ("continuous", 12_000)])
def test_a_planted_tree_is_recovered(kind, rows, weights, tmp_path):
    data = cohorts.cohort(kind, rows, effect=two_levels)
    tree = grown(data, tmp_path, alpha=0.01, weights=weights)
    assert tree.split_candidate.dropna().to_dict() == {1: "u", 3: "site"}
    assert float(tree.condition[2].removeprefix("u <= ")) == pytest.approx(0, abs=0.1)
    assert {tree.condition[6], tree.condition[7]} == {"site in {p, r, s}", "site in {q, t}"}
    assert_nodes_are_refits(tree, data, weights=weights)


@pytest.mark.parametrize("step", [-0.6, 0.6])
def test_missing_values_go_with_the_larger_side(step, tmp_path):
    data = cohorts.cohort("ordinal", 4000, effect=lambda data: 2.0 * (data.u > step))
    data["u"] = data.u.mask(data.index % 5 == 0)
    tree = grown(data, tmp_path, {"max_depth": 1})
    assert tree.index[tree.condition.str.endswith("or missing")].tolist() == [2 + (step < 0)]
    assert_nodes_are_refits(tree, data)


def test_depth_and_leaf_size_are_respected(tmp_path):
    data = cohorts.cohort("ordinal", 6000, effect=lambda data: 2 * data.u)
    assert grown(data, tmp_path, {"max_depth": 2}).depth.value_counts().to_dict() == {
        0: 1,
        1: 2,
        2: 4,
    }
    tree = grown(data, tmp_path, {"max_depth": 5, "min_leaf": 1100})
    assert len(tree) > 3
    assert tree.n.min() >= 1100
    assert_nodes_are_refits(tree, data)


def test_a_covariate_may_become_constant_in_a_leaf(tmp_path):
    def effect(data):
        return (data.sex == "m") * (2.0 + 1.5 * np.sign(data.u)) - 1.0

    data = cohorts.cohort("ordinal", 5000, effect=effect)
    covariates = [*cohorts.COVARIATES, "sex"]
    tree = grown(data, tmp_path, alpha=0.01, covariates=covariates)
    assert tree.split_candidate.dropna().to_dict() == {1: "sex", 3: "u"}
    men = cohorts.fit(data[data.sex == "m"])
    assert np.log(tree.odds_ratio[3]) == pytest.approx(cohorts.coefficients(men)[0])


@pytest.mark.parametrize("method", ["calibrated", "classic"])
def test_no_modifier_means_no_split(method, tmp_path):
    tree = grown(cohorts.cohort("binary", 3000).sort_values("y"), tmp_path, method=method)
    assert tree.status.tolist() == ["no modifier"]


def test_tiny_leaves_give_a_status_in_place_of_an_absurd_number(tmp_path):
    data = cohorts.cohort("continuous", 300, effect=lambda data: 6 * data.u)
    tree = grown(data, tmp_path, {"max_depth": 7, "min_leaf": 5}, alpha=0.99)
    assert tree.n.min() < 15
    assert np.log(tree.odds_ratio_high / tree.odds_ratio).max() < 25
