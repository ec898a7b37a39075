"""One job with every option, for each measure of effect, against the twins' fits."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tramscan
from tests.scan import naive_fits
from tests.scan.twins import regressors
from tests.system import studies, trials
from tests.system.trials import analyse, assert_close, shifts

TERMS = ["t", "x1", "x2", "stage[II]", "stage[III]"]
CANDIDATES = ["u", "v", "x1", "site", "lab"]
DESIGNS = {
    "plain": {"resampling": {"repeats": 99}},
    "permutation": {"resampling": {"repeats": 99, "scheme": "permutation", "strata": "stage"}},
    "weights": {"weights": "weight", "resampling": {"repeats": 99}},
    "clusters": {"cluster": "hospital", "resampling": {"repeats": 99}},
}
each_kind = pytest.mark.parametrize("kind", trials.KINDS)
each_fit = pytest.mark.parametrize("design", ["plain", "weights", "clusters"])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    @cache
    def run(kind, design):
        data = trials.trial(kind, 3000, effect=lambda data: np.where(data.u > 0.3, 1.4, -0.2))
        folder = tmp_path_factory.mktemp(kind)
        keys = {"candidates": CANDIDATES, "scores": True, "influence": True, "subgroups": True}
        keys |= {"tree": {"max_depth": 1}, "prespecified": ["sex"], "alpha": 0.02}
        path = studies.write(data, folder / "data.parquet", 1100)
        job = trials.job_keys(kind, data=str(path), **keys, **DESIGNS[design])
        return data, tramscan.run_job(job, output=folder / "results"), folder / "results"

    return run


def twin_interval(kind, data, design, levels=None):
    """Give the twin's fit, and each slope between the ends of its interval."""
    keys = DESIGNS[design]
    clusters = data.get(keys.get("cluster"))
    fit = naive_fits.fit(kind, data, regressors(data), data.get(keys.get("weights")), None, levels)
    robust = design != "plain" or kind in ("rate", "difference")
    errors = fit.robust_errors(clusters) if robust else np.sqrt(np.diag(fit.covariance))
    reach = stats.norm.ppf(0.975)
    if robust and clusters is None:  # Welch's, with the residuals' shrinkage undone.
        weights, rows = data.weight ** (design == "weights"), len(data)
        arms = weights.groupby(data.t).sum() ** 2 / (weights**2).groupby(data.t).sum()
        one, other = np.array([arms] + [[rows / 2] * 2] * (len(TERMS) - 1)).T
        left = (rows - len(TERMS) - (kind in ("binary", "rate", "difference"))) / (rows - 2)
        variance = 1 / one + 1 / other
        freedom = variance**2 / (one**-2.0 / (one - 1) + other**-2.0 / (other - 1))
        shrunk = (one - 1) / one**2 + (other - 1) / other**2
        reach = stats.t.ppf(0.975, freedom * left) * np.sqrt(variance / shrunk / left)
    if clusters is not None:  # Student's, for the effective number of clusters.
        squares = naive_fits.indicators(clusters).T @ fit.influence**2
        count = squares.sum(axis=0) ** 2 / np.sum(squares**2, axis=0)
        shortfall = count / (count - 1) * (1 - 1 / clusters.nunique())
        reach = stats.t.ppf(0.975, count - 1) * np.sqrt(shortfall)
    return fit, fit.slopes + np.outer([-1, 0, 1], reach * errors)


def intervals(table, kind):
    return np.array([shifts(table, kind, end) for end in ("_low", "", "_high")])


def sign(kind):
    """A continuous outcome's shift has tramdag's sign."""
    return -1 if kind == "continuous" else 1


@each_kind
@each_fit
def test_coefficients_and_their_errors(study, kind, design):
    data, results, _ = study(kind, design)
    table, (twin, expected) = results.coefficients, twin_interval(kind, data, design)
    assert table.term.tolist() == TERMS
    assert results.run["outcomes"]["y"]["effect"] == trials.effect_name(kind)
    np.testing.assert_allclose(sign(kind) * table.estimate, twin.slopes, atol=1e-6)
    np.testing.assert_allclose(intervals(table, kind), expected, atol=1e-6)
    clusters = data.hospital if design == "clusters" else None
    np.testing.assert_allclose(table.se_robust, twin.robust_errors(clusters), rtol=1e-5)


@each_kind
@each_fit
def test_scores_and_influence(study, kind, design):
    data, _, folder = study(kind, design)
    twin = twin_interval(kind, data, design)[0]
    scores, influence = (pd.read_parquet(folder / name) for name in ("scores", "influence"))
    np.testing.assert_allclose(sign(kind) * influence[TERMS], twin.influence, atol=1e-7)
    expected = twin.r[:, None] * regressors(data)
    np.testing.assert_allclose(sign(kind) * scores[TERMS], expected, atol=1e-5)
    assert_close(scores.drop(columns="row"), tramscan.node_scores(folder / "model", data, "y"))


@each_kind
@pytest.mark.parametrize("design", DESIGNS)
def test_the_planted_step_alone_survives(study, kind, design):
    _, results, _ = study(kind, design)
    row = results.scan.iloc[0]
    assert results.scan.candidate[results.scan.survives].tolist() == ["u"]
    assert row.p_resampled == row.p_maxt == results.run["outcomes"]["y"]["global_p"] == 0.01
    assert float(row.split) == pytest.approx(0.3, abs=0.25)
    assert row["shape"] in ("step", "rises")
    gap = np.array([row.gap_low, row.gap, row.gap_high])
    low, middle, high = gap if kind == "difference" else np.log(gap)
    assert low < middle < high
    assert middle == pytest.approx(1.6, abs=max(high - low, 0.3))
    assert np.diff(shifts(results.curves.query("candidate == 'u'"), kind)[[0, -1]]) > 0.8


@each_kind
@each_fit
def test_subgroups_and_nodes_are_refits(study, kind, design):
    """A subgroup keeps the whole cohort's grid of times, where the twin cuts its own."""
    data, results, _ = study(kind, design)
    above, levels = data.u > float(results.scan.split[0]), naive_fits.grid(data.y)
    in_tree = data.u > float(results.tree.condition[1].removeprefix("u <= "))
    found = [results.subgroups[:2], results.tree, results.prespecified]
    groups = [~above, above, data.u.notna(), ~in_tree, in_tree]
    groups += [data.u.notna(), data.sex == "f", data.sex == "m"]
    expected = [
        twin_interval(kind, data[own], design, levels[own] if kind == "continuous" else None)[1]
        for own in groups
    ]
    assert pd.concat(found).n.tolist() == [own.sum() for own in groups]
    np.testing.assert_allclose(
        intervals(pd.concat(found), kind).T,
        np.array(expected)[:, :, 0],
        atol=0.01 if kind == "hazard" else 1e-5,
    )
    for side, effect in zip(("_below", "_above"), shifts(results.subgroups, kind), strict=False):
        assert shifts(results.scan, kind, side)[0] == effect
    scanned = trials.scanned(data, kind, ["sex"], **DESIGNS[design]).p_value["sex"]
    assert results.prespecified.p_interaction[1] == pytest.approx(scanned, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "events", "per"),
    [("binary", "y", None), ("hazard", "died", "y"), ("rate", "y", "years")],
)
def test_each_arm_of_a_subgroup_is_described(study, kind, events, per):
    data, results, _ = study(kind, "plain")
    row = results.prespecified.set_index("group").loc["m"]
    for arm, side in enumerate(("reference", "treated")):
        own = data[(data.sex == "m") & (data.t == arm)]
        assert (row[f"n_{side}"], row[f"events_{side}"]) == (len(own), own[events].sum())
        total = own[per].sum() if per else len(own)
        assert row[f"mean_{side}"] == pytest.approx(own[events].sum() / total)


@each_kind
@pytest.mark.parametrize("design", ["plain", "weights"])
def test_the_saved_model_serves_another_job(study, kind, design):
    data, expected, folder = study(kind, design)
    keys = {"candidates": CANDIDATES, "subgroups": True, "alpha": 0.02, **DESIGNS[design]}
    found = tramscan.find_modifiers(
        data, outcome="y", treatment="t", model=folder / "model", **keys
    )
    for name in ("scan", "coefficients", "subgroups"):
        assert_close(getattr(found, name), getattr(expected, name), name=name)


@each_kind
def test_a_model_of_other_rows_is_refitted_for_the_scan(study, kind):
    data = trials.trial(kind, 1500, seed=1, effect=lambda data: 1.0 + 0.5 * data.v)
    model = study(kind, "plain")[2] / "model"
    found = tramscan.effect_modifier_scan(model, data, "y", t="t", candidates=CANDIDATES)
    assert_close(found, trials.scanned(data, kind, CANDIDATES))
    assert sign(kind) * found.attrs["moved"]["t"] > 0.2


@each_kind
def test_only_the_arm_that_varies_flags(kind):
    data = trials.trial(kind, 4000, effect=lambda data: 1.5 * (data.site == "q"), arms=3)
    keys = {"candidates": ["site", "u"], "subgroups": True, "resampling": {"repeats": 199}}
    results = analyse(data, kind, alpha=0.01, **keys)
    survivors = results.scan[results.scan.survives]
    assert survivors[["column", "candidate"]].to_numpy().tolist() == [["t[b]", "site"]]
    twin = naive_fits.fit(kind, data, regressors(data))
    np.testing.assert_allclose(shifts(results.coefficients, kind), twin.slopes, atol=1e-6)
    table = results.subgroups.query("candidate == 'site' and column == 't[b]'")
    levels = naive_fits.grid(data.y) if kind == "continuous" else data.y.to_numpy()
    assert table.group.tolist() == list("pqrst")
    refits = [
        naive_fits.fit(kind, data[own], regressors(data[own]), levels=levels[own]).slopes[0]
        for own in (data.site == site for site in table.group)
    ]
    np.testing.assert_allclose(shifts(table, kind), refits, atol=0.02 if kind == "hazard" else 1e-5)


@each_kind
def test_a_dose(kind):
    data = trials.baseline(4000)
    data["t"] = 1 + np.tanh(0.3 * data.x1 + data.v)
    data = trials.with_outcome(data, 0.5 * data.x1 + data.t * np.where(data.u > 0, 0.9, 0.0), kind)
    results = analyse(data, kind, candidates=["u", "x1", "site"], subgroups=True, alpha=0.01)
    assert results.scan.query("survives and explained_by.isna()").candidate.tolist() == ["u"]
    np.testing.assert_allclose(shifts(results.subgroups, kind)[:2], [0.0, 0.9], atol=0.3)


@pytest.mark.parametrize(
    ("kind", "words"),
    [("hazard", "hazard ratio"), ("rate", "rate ratio"), ("difference", "difference")],
)
def test_the_report_names_the_measure(study, kind, words):
    page = study(kind, "plain")[1]._repr_html_()
    assert words in page
    assert ("odds ratio" in page) <= (kind == "difference")


def test_a_flag_that_rests_on_the_scale_says_so():
    data = trials.baseline(30_000)
    chance = 0.03 + 0.4 * (data.u > 0)
    draws = np.random.default_rng(1).random(len(data))
    keys = {"covariates": ["sex"], "candidates": ["u"]}
    constant_difference = data.assign(y=1 * (draws < chance + 0.1 * data.t))
    row = analyse(constant_difference, "binary", **keys).scan.iloc[0]
    other = analyse(constant_difference, "difference", **keys).scan.iloc[0]
    assert row.p_value < 1e-10 < 0.05 < other.p_value
    assert row.p_other_scale == pytest.approx(other.p_value, rel=1e-5)
    assert pd.isna(other.p_other_scale)
    both = data.assign(y=1 * (draws < 0.3 + 0.1 * data.t * (data.u > 0)))
    row, other = (analyse(both, kind, **keys).scan.iloc[0] for kind in ("binary", "difference"))
    assert np.log([row.p_other_scale, other.p_other_scale]) == pytest.approx(
        np.log([other.p_value, row.p_value]), rel=1e-5
    )


def test_find_modifiers_writes_nothing_and_equals_a_job(study, tmp_path, monkeypatch):
    data, expected, _ = study("hazard", "permutation")
    monkeypatch.chdir(tmp_path)
    keys = {
        key: value for key, value in expected.run["job"].items() if key not in ("data", "output")
    }
    trials.assert_same_tables(tramscan.find_modifiers(data, **keys), expected)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("strata", ["sex", "site"])
def test_a_dose_with_a_baseline_for_each_stratum_and_quartile(strata, monkeypatch):
    for module in ("doubts", "retests"):  # Every candidate is then in doubt.
        monkeypatch.setattr(f"tramscan.scan.{module}.LOG_FLAG", 0.0)
    data = trials.trial("hazard", 3000).assign(t=lambda data: data.v)
    data["y"] **= np.exp(0.3 * data.t)
    found, expected = (
        analyse(
            data, "hazard", baseline_by=strata, levels={strata: sorted(set(data[strata]))[::step]}
        )
        for step in (1, -1)
    )
    assert not found.run["outcomes"]["y"]["baseline_by_arm"]
    assert_close(found.scan, expected.scan)


@pytest.mark.parametrize("kind", trials.KINDS)
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_a_covariate_beyond_what_floats_can_square_is_named(kind, scale):
    data = trials.trial(kind, 300)
    with pytest.raises(tramscan.TramscanError, match=r"'x2'.*Rescale"):
        analyse(data.assign(x2=scale * data.x2), kind)
