"""Flags that something other than modification would raise, and true ones beside them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tramscan
from bench.cohorts import NULL
from bench.effects import COHORTS
from tests.system import trials


def scan(frame, **keys):
    keys = {"outcome": "y", "treatment": "t", "report": False, "covariates": []} | keys
    return tramscan.find_modifiers(pd.DataFrame(frame), **keys).scan


@pytest.fixture
def undoubted(monkeypatch):
    """Give a function after whose call no flag is read again."""
    return lambda: monkeypatch.setattr("tramscan.scan.retests.doubts", lambda *_: {})


@pytest.mark.parametrize(
    "cohort",
    [
        NULL["spread differs by candidate, with an effect"],
        NULL["the grades' cutpoints differ by candidate"],
        COHORTS["hazard_ratio"]["the baseline's shape differs by candidate"],
    ],
)
def test_a_baseline_of_another_shape_is_no_modification(cohort, undoubted):
    frame, keys = cohort(60_000, np.random.default_rng(0))
    assert scan(frame, **keys).p_value[0] > 0.01
    undoubted()
    assert scan(frame, **keys).p_value[0] < 1e-5


@pytest.mark.parametrize("labels", [False, True])
def test_a_modifier_that_also_changes_the_shape_is_found(labels):
    rng = np.random.default_rng(0)
    t, g = rng.integers(2, size=20_000), rng.integers(4, size=20_000)
    latent = t * (1.0 + 0.2 * g) + rng.logistic(size=t.size)
    frame = {"y": latent * (1 + 0.3 * g), "t": t, "g": g.astype(str) if labels else g}
    row = scan(frame, candidates="g").iloc[0]
    assert 1e-30 < row.p_value < 1e-8
    assert 0.1 < row.effect_sd < 0.3  # Truly 0.22, and it errs on the low side.


@pytest.mark.parametrize("effect", ["difference", "odds_ratio"])
def test_one_arms_modifier_does_not_flag_another_arm(effect, undoubted):
    rng = np.random.default_rng(0)
    day = rng.integers(30, size=100_000)
    t = np.where(day < 15, rng.choice(3, day.size, p=[0.45, 0.45, 0.1]), rng.choice(3, day.size))
    y = (t == 1) * (2.0 - day / 15) + 0.2 * (t == 2) + rng.logistic(size=day.size)
    frame = {"y": y, "t": np.array(list("ABC"))[t], "day": day}
    keys = {"effect": effect, "covariates": "day", "candidates": "day"}
    found = scan(frame, **keys).set_index("column").p_value
    assert found["t[B]"] < 1e-100
    assert found["t[C]"] > 0.01
    undoubted()
    assert scan(frame, **keys).set_index("column").p_value["t[C]"] < 1e-4


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize(
    ("measure", "name"), [("difference", "a crossover"), ("hazard_ratio", "matched pairs")]
)
def test_what_pairs_share_flags_at_the_level(measure, name, clustered):
    rng = np.random.default_rng(0)
    frame, keys = COHORTS[measure][name](400, rng)
    frame = frame.join(pd.DataFrame(rng.normal(size=(200, 300)).repeat(2, 0)).add_prefix("g"))
    keys |= {"cluster": "pair", "resampling": {"repeats": 1}} if clustered else {}
    found = scan(frame.assign(pair=frame.index // 2), **keys | {"candidates": "g*"})
    assert 0.015 < found.flag.mean() < 0.085


def test_a_crossovers_interval_is_the_paired_t_tests():
    frame, keys = COHORTS["difference"]["a crossover"](200, np.random.default_rng(0))
    row = tramscan.find_modifiers(frame, report=False, **keys).coefficients.iloc[0]
    differences = np.diff(frame.y)[::2]
    reach = 1.9842 * differences.std(ddof=1) / 10  # Student's, on 99 degrees of freedom.
    assert (row.difference_low, row.difference_high) == pytest.approx(
        (differences.mean() - reach, differences.mean() + reach), abs=1e-3
    )


@pytest.mark.parametrize("kind", ["binary", "continuous", "hazard"])
def test_a_coefficient_for_each_pair_is_refused_where_it_would_bias(kind):
    data = trials.trial(kind, 400).assign(pair=lambda data: (data.index // 2).astype(str))
    with pytest.raises(tramscan.FitError, match=r"'pair' have about 2 rows.*`cluster`"):
        trials.analyse(data, kind, covariates=["pair"])


def test_lone_rows_among_large_sites_are_not_pairs():
    data = trials.trial("binary", 600)
    data["centre"] = np.where(data.index < 100, data.index, data.index % 10 + 100).astype(str)
    assert trials.analyse(data, "binary", covariates=["centre"]).scan.status[0] == "ok"


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("covariates", [["age"], []])
def test_a_confounder_with_a_threshold(whole, covariates, monkeypatch):
    rng = np.random.default_rng(1)
    age = rng.uniform(40, 90, 300_000)
    age = np.floor(age) if whole else age
    t = 1 * (rng.random(age.size) < expit(4.0 * (age >= 67) - 2))
    frame = {"y": t + 4.0 * (age >= 67) + rng.normal(size=age.size), "t": t, "age": age}
    frame["proxy"] = age + 10 * rng.normal(size=age.size)
    keys = {"effect": "difference", "covariates": covariates}
    keys["candidates"] = ["age", "proxy"] if covariates else ["age"]
    found = scan(frame, **keys)
    assert found.p_value.min() > 0.005
    turned = scan(frame | {"age": 1e3 * age - 5e4}, **keys)
    np.testing.assert_allclose(turned.stat, found.stat, atol=1e-6)
    monkeypatch.setattr("tramscan.scan.jumps._MOST_JUMPS", 0)
    assert whole > bool(covariates) or scan(frame, **keys).p_value.min() < 1e-4


@pytest.mark.parametrize("scale", [1e307, 1e-310])
def test_a_confounder_in_units_that_floats_cannot_join(scale):
    frame, keys = NULL["confounder, binary"](50_000, np.random.default_rng(0))
    assert scan(frame.assign(g=frame.g * scale), **keys).p_value[0] > 0.01


def test_a_confounder_with_missing_values_is_named(caplog):
    data = trials.trial("difference", 4000)
    data = data.assign(x1=data.x1.mask(data.index % 3 == 0), x2=data.x2.mask(data.index % 4 == 0))
    with caplog.at_level("INFO", "tramscan"):
        results = trials.analyse(data, "difference", covariates=[], prognostic=["x1", "x2"])
    assert results.run["outcomes"]["y"]["incomplete"] == ["x1"]
    assert "cannot be adjusted" in caplog.text
    assert "Some rows could not be adjusted" in results._repr_html_()


def test_steps_do_not_depend_on_the_units_of_a_candidate_with_gaps():
    rng = np.random.default_rng(0)
    age = rng.uniform(40, 90, 60_000)
    t = 1 * (rng.random(age.size) < expit(4.0 * (age >= 67) - 2))
    frame = {"y": t + 4.0 * (age >= 67) + rng.normal(size=age.size), "t": t}
    age[::50] = np.nan
    found = scan(frame | {"years": age, "ticks": 1e9 * age}, effect="difference", candidates="*s")
    assert found.stat[0] == pytest.approx(found.stat[1], abs=1e-6)


def test_a_certain_doubt_that_cannot_be_fitted_leaves_no_p_value(monkeypatch):
    def failing(*_):
        raise tramscan.FitError
        yield

    monkeypatch.setattr("tramscan.scan.retests.allowing_for", failing)
    frame, keys = NULL["the grades' cutpoints differ by candidate"](5000, np.random.default_rng(0))
    row = scan(frame, **keys).iloc[0]
    assert (row.status, np.isnan(row.p_value)) == ("the refit failed", True)


def stratified(rows, effect, own=0.0):
    """The treated arm's hazard rises with time, and the two strata have their own baselines."""
    rng = np.random.default_rng(0)
    (t, stratum), x = rng.integers(2, size=(2, rows)), rng.normal(size=rows)
    time = rng.exponential(np.exp(-own * x - 0.5 * stratum - effect * t * stratum)) ** (1 - 0.3 * t)
    frame = {"y": np.minimum(time, 2), "died": time < 2, "t": t, "stratum": stratum, "x": x}
    return frame, {"event": "died", "baseline_by": "stratum"}


def test_a_stratum_that_modifies_hazards_that_are_not_proportional():
    frame, keys = stratified(4000, effect=-1.0)
    assert scan(frame, candidates="stratum", **keys).p_value[0] < 1e-15


def test_a_prognostic_covariate_within_such_strata(undoubted):
    frame, keys = stratified(40_000, effect=0.0, own=1.0)
    keys |= {"covariates": "x", "candidates": "x"}
    assert scan(frame, **keys).p_value[0] > 0.01
    undoubted()
    assert scan(frame, **keys).p_value[0] < 1e-10


@pytest.mark.parametrize("thresholds", [[2.1], [-1.2, -0.6, 0.1, 0.7, 1.3]], ids=["tail", "five"])
def test_thresholds_in_a_tail_or_in_a_row(thresholds):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    band = np.digitize(x, thresholds) % 2
    t = 1 * (rng.random(x.size) < 0.25 + 0.5 * band)
    frame = {"y": t + 2.0 * band + rng.normal(size=x.size), "t": t, "x": x}
    assert scan(frame, effect="difference", covariates="x", candidates="x").p_value[0] > 0.01


def test_small_sets_are_refused_where_they_bias_by_a_standard_error():
    data = trials.trial("continuous", 3000, effect=lambda _: 1.5)
    data["family"] = (data.index // 6).astype(str)
    with pytest.raises(tramscan.FitError, match="about 6 rows"):
        trials.analyse(data, "continuous", covariates=["family"])
    assert len(trials.analyse(data[:240], "continuous", covariates=["family"]).scan) == 1


@pytest.mark.parametrize("seed", [6, 13])
def test_small_levels_with_extreme_outcomes_converge(seed):
    rng = np.random.default_rng(seed)
    site, t = np.arange(1500) // 5, np.arange(1500) % 2
    y = 2.0 * rng.normal(size=300)[site] + rng.logistic(size=1500)
    frame = pd.DataFrame({"y": y, "t": t, "site": site.astype(str)})
    model = tramscan.fit_classical(frame, "y", t="t", covariates="site")
    assert model.convergence["y"].iterations < 20
