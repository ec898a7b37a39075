"""A quick, seeded part of the tables of false flags and of power."""

import zlib
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tramscan
from bench.cohorts import MODIFIED, NULL
from bench.effects import COHORTS
from tests.system import trials

UNLIKELY = 1e-3
HAZARDS = COHORTS["hazard_ratio"]


def p_values(cohorts, name, rows, runs):
    found = []
    for run in range(runs):
        frame, keys = cohorts[name](rows, np.random.default_rng([zlib.crc32(name.encode()), run]))
        keys |= {"report": False, "resources": {"threads": 1}, "resampling": {"repeats": 1}}
        keys.pop("resampling") if "cluster" not in keys else None
        found += tramscan.find_modifiers(frame, **keys).scan.p_value.dropna().tolist()
    return np.array(found)


@cache
def null_p_values(name):
    return p_values(NULL, name, 5000, 14)


@pytest.mark.parametrize("name", NULL)
def test_no_cohort_flags_often(name):
    found = null_p_values(name)
    assert stats.binom.sf((found < 0.05).sum() - 1, found.size, 0.07) > UNLIKELY
    assert found.min() > UNLIKELY / 100


def test_the_cohorts_together_flag_at_the_level():
    found = np.concatenate(list(map(null_p_values, NULL)))
    assert 0.025 < np.mean(found < 0.05) < 0.075
    assert 0.14 < np.mean(found < 0.2) < 0.26


def test_power_over_the_six_shapes():
    power = {name: np.mean(p_values(MODIFIED, name, 4000, 16) < 5e-4) for name in MODIFIED}
    assert np.mean(list(power.values())) > 0.55, power
    assert min(power.values()) >= 0.25, power


@pytest.mark.parametrize("kind", trials.KINDS)
def test_noise_is_uniform_beside_a_confounder(kind):
    """`v` drives the treatment and the outcome, and is not in the model."""
    data, rng = trials.baseline(4000), np.random.default_rng(1)
    data["t"] = 1 * (data.v + rng.logistic(size=len(data)) > 1)
    data = trials.with_outcome(data, 0.5 * data.x1 + 0.4 * data.v + 0.4 * data.t, kind)
    noise = pd.DataFrame(rng.normal(size=(len(data), 600))).add_prefix("g")
    noise.iloc[:, 400:] = 1.0 * (noise.iloc[:, 400:] > 1.5)
    results = trials.analyse(data.join(noise), kind, candidates=["v", "g*"])
    table = results.scan.set_index("candidate")
    assert table.p_value["v"] > 0.01
    assert results.run["outcomes"]["y"]["confounders"] == ["v"]
    assert 0.025 < table.flag.mean() < 0.08


def test_rare_carriers_with_rare_events_keep_their_tails():
    data, rng = trials.baseline(8000), np.random.default_rng(1)
    data["t"] = 1 * (rng.random(len(data)) < 0.1)
    data = trials.with_outcome(data, 0.5 * data.x1 + 0.3 * data.t - 3.7, "binary")
    carriers = rng.random((4000, len(data)), np.float32) < np.geomspace(0.004, 0.04, 4000)[:, None]
    data = data.join(pd.DataFrame(carriers.T.astype(np.int8)).add_prefix("g"))
    found = trials.scanned(data, "binary", ["g*"]).p_value.dropna()
    assert len(found) > 2000
    for level in (1e-2, 1e-3):
        assert stats.binom.sf((found < level).sum() - 1, len(found), 1.3 * level) > 0.01


def test_levels_of_overdispersed_counts_whose_means_vary_widely():
    """A few rows then hold each level's squared residuals, which say little of its variance."""
    found = []
    for seed in range(20):
        data = trials.baseline(6000, seed)
        data = trials.with_outcome(data, 1.5 * data.x1 + 0.5 * data.t, "rate", seed)
        levels = np.random.default_rng([seed, 2]).integers(12, size=(len(data), 25))
        data = data.join(pd.DataFrame(levels).add_prefix("g"))
        found += trials.scanned(data, "rate", ["g*"], categorical=["g*"]).p_value.tolist()
    assert np.mean(np.array(found) < 0.05) < 0.08
    assert np.mean(np.array(found) < 0.002) < 0.01


def noise_p_values(draw, tables, **keys):
    """Scan fifty columns of noise in each of some small tables."""
    found = []
    for rng in map(np.random.default_rng, range(tables)):
        data = draw(rng)
        data = data.join(pd.DataFrame(rng.normal(size=(len(data), 50))).add_prefix("g"))
        keys |= {"outcome": "y", "treatment": "t", "candidates": "g*", "report": False}
        found += tramscan.find_modifiers(data, **keys).scan.p_value.dropna().tolist()
    return np.array(found)


def test_hazards_with_a_coefficient_for_every_few_events():
    def draw(rng):
        site, t, followed = rng.integers(45, size=200), rng.integers(2, size=200), rng.random(200)
        time = rng.exponential(0.5 * np.exp(-0.4 * t))
        ended = {"y": np.minimum(time, followed), "died": time < followed}
        return pd.DataFrame({"t": t, "site": site.astype(str), **ended})

    assert np.mean(noise_p_values(draw, 30, event="died", covariates="site") < 0.05) < 0.08


def test_a_small_case_control_sample_keeps_its_tail():
    def draw(rng):
        return NULL["weights by outcome"](400, rng)[0].rename(columns={"g": "b"})

    found = noise_p_values(draw, 60, weights="weights", covariates=["a", "b"])
    assert np.mean(found < 0.05) < 0.065
    assert np.mean(found < 0.005) < 0.01


def test_few_heavy_controls_give_no_tiny_p_values():
    def draw(rng):
        return NULL["rare controls that weigh fifty"](1500, rng)[0].rename(columns={"g": "b"})

    found = noise_p_values(draw, 20, weights="weights", covariates=["a", "b"])
    assert 0.015 < np.mean(found < 0.05) < 0.065
    assert found.min() > 1e-5


def test_times_in_a_few_groups_flag_no_prognostic_covariate(caplog):
    frame, keys = HAZARDS["six visits"](100_000, np.random.default_rng(0))
    with caplog.at_level("INFO", "tramscan"):
        results = tramscan.find_modifiers(frame, report=False, **keys)
    assert results.scan.p_value[0] > 0.01
    (effects,) = results.run["outcomes"]["y"]["null_effects"].values()
    assert np.log(effects["null"]) == pytest.approx(0.4, abs=0.015)
    assert "Efron" in caplog.text


def test_short_spells_flag_no_prognostic_covariate():
    frame, keys = HAZARDS["short spells on a scale of age"](3000, np.random.default_rng(0))
    fits = [tramscan.find_modifiers(frame[own::3], report=False, **keys) for own in range(3)]
    assert min(one.scan.p_value[0] for one in fits) > 0.01
    assert np.mean([one.coefficients.estimate.iloc[-1] for one in fits]) == pytest.approx(
        0.7, abs=0.07
    )


def test_a_candidate_that_determines_the_time_gets_no_p_value():
    data = trials.trial("hazard", 2000).assign(leak=lambda data: np.log(data.y) + 0.03 * data.u)
    row = trials.scanned(data, "hazard", ["leak"]).iloc[0]
    assert (row.status, np.isnan(row.p_value)) == ("the refit failed", True)


def test_an_outcome_without_noise_gets_no_p_value():
    data = trials.baseline(500).assign(y=lambda data: 0.1 * data.x1 + 0.3 * data.t)
    keys = {"outcome": "y", "treatment": "t", "covariates": "x1", "candidates": "u"}
    with pytest.raises(tramscan.FitError, match="exact function"):
        tramscan.find_modifiers(data, effect="difference", **keys)


@pytest.mark.parametrize("keys", [{}, {"weights": "weight"}])
@pytest.mark.parametrize("kind", trials.KINDS)
def test_a_refit_stops_where_no_test_can_tell(kind, keys, monkeypatch):
    def own(data):
        return 0.4 * data.u + 0.1 * data.v**2 + 0.1 * data.x1**2 + 2.0 * (data.u > 2.6)

    data = trials.trial(kind, 20_000, own=own).assign(carrier=lambda data: data.u > 2.6)
    found = trials.scanned(data, kind, ["u", "v", "x1", "carrier"], **keys)
    assert (found.misfit_p < 1e-3).all()
    monkeypatch.setattr("tramscan.fit.newton.REFIT_TOLERANCE", 1e-14)
    exact = trials.scanned(data, kind, list(found.index), **keys)
    np.testing.assert_allclose(found.stat, exact.stat[found.index], atol=0.01)
