"""From flags to the few that matter: corrections, `explained_by`, shapes, sizes and gaps."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.scan.naive_scan import holm
from tests.system import trials
from tests.system.trials import scanned
from tramscan.findings import attribution

each_kind = pytest.mark.parametrize("kind", trials.KINDS)


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize(
    ("correction", "twin"), [("holm", holm), ("fdr", stats.false_discovery_control)]
)
def test_corrections_count_the_tests_that_were_made(correction, twin, method):
    data, rng = trials.trial("binary", effect=lambda data: data.u, arms=3), np.random.default_rng(1)
    columns = data[["u"]].to_numpy() * np.linspace(0, 0.6, 60) + rng.normal(size=(len(data), 60))
    data = data.join(pd.DataFrame(columns).add_prefix("g")).assign(g_fixed=1)
    table = scanned(data, "binary", ["g*"], correction=correction, method=method)
    tested = table.drop("g_fixed")
    np.testing.assert_allclose(tested.p_adjusted, twin(tested.p_value), rtol=1e-9)
    assert table.survives.tolist() == (table.p_adjusted < 0.05).tolist()
    assert 5 < table.survives.sum() < table.flag.sum() < 60


@each_kind
def test_a_correlate_is_explained_and_a_second_modifier_is_not(kind):
    def effect(data):
        return 0.5 * np.tanh(data.u) + 0.5 * (data.site == "q")

    data = trials.trial(kind, 40_000, effect=effect)
    data["near_u"] = 0.8 * data.u + 0.6 * data.v
    data["region"] = np.where(data.site.isin(["p", "q"]), "north", "south")
    table = scanned(data, kind, ["near_u", "region", "site", "u", "x2"], alpha=0.01)
    survivors = table[table.survives]
    expected = {"u": "", "near_u": "u", "site": "", "region": "site"}
    assert survivors.explained_by.fillna("").to_dict() == expected
    assert survivors.interchangeable_with.isna().all()


@pytest.mark.parametrize("kind", ["binary", "continuous", "hazard", "difference"])
def test_the_refits_that_are_spared_would_have_explained_nothing(kind, monkeypatch):
    data = trials.trial(kind, 40_000, effect=lambda data: 0.7 * (data.u + data.v + 0.5 * data.x1))
    data = data.assign(total=data.u + data.v, high=data.u > 1, size=data.v**3 + data.x1)
    spared, original = [], attribution.beyond_explaining

    def recorded(*arguments):
        spared.append(original(*arguments))
        return spared[-1]

    for names, some in ((["u", "v", "x1"], True), (["u", "v", "total", "high", "size"], False)):
        monkeypatch.setattr(attribution, "beyond_explaining", recorded)
        found = scanned(data, kind, names)
        monkeypatch.setattr(attribution, "beyond_explaining", lambda *_: set())
        pd.testing.assert_frame_equal(found, scanned(data, kind, names))
        assert bool(spared[-1]) == some == found.explained_by.isna().all()


def test_near_copies_cannot_be_told_apart():
    data = trials.trial("binary", 4000, effect=lambda data: 0.7 * data.u)
    table = scanned(data.assign(twin=data.u + 0.02 * data.v), "binary", ["u", "twin"])
    first, second = table.index
    assert table.interchangeable_with[first] == second
    assert table.explained_by[second] == first


@pytest.mark.parametrize("kind", ["binary", "continuous", "hazard"])
@pytest.mark.parametrize(
    ("shape", "effect"),
    [
        ("rises", lambda data: 0.4 * data.u),
        ("falls", lambda data: -0.4 * data.u),
        ("step", lambda data: 1.2 * (data.u > 1.2)),
        ("bend", lambda data: 0.7 * np.abs(data.u)),
    ],
)
def test_the_shape_is_named(shape, effect, kind):
    assert scanned(trials.trial(kind, 12_000, effect=effect), kind, ["u"])["shape"]["u"] == shape


@each_kind
def test_effect_sd_is_how_much_the_effect_varies(kind):
    def effect(data):
        return 0.3 * data.u.clip(-2, 2) + 0.4 * (data.site == "q")

    data = trials.trial(kind, 100_000, effect=effect)
    found = scanned(data, kind, ["u", "site", "v"]).effect_sd
    assert found["u"] == pytest.approx(0.3 * data.u.clip(-2, 2).std(), rel=0.12)
    assert found["site"] == pytest.approx(0.16, rel=0.2)
    assert found["v"] < 0.07


@each_kind
def test_a_plain_step_needs_no_correction_of_its_gap(kind):
    data = trials.trial(kind, 30_000, effect=lambda data: 0.8 - 0.6 * (data.sex == "m"))
    row = scanned(data, kind, ["sex"], subgroups=True).iloc[0]
    raw = trials.shifts(row, kind, "_above") - trials.shifts(row, kind, "_below")
    gap = row[["gap_low", "gap", "gap_high"]].to_numpy(float)
    low, middle, high = gap if kind == "difference" else np.log(gap)
    assert middle == pytest.approx(raw, abs=0.04)
    assert low < middle < high < 0


def test_the_gap_of_a_weak_survivor_loses_most_of_its_bias():
    errors, covered = [], []
    for seed in range(160):
        data = trials.trial("difference", 1600, seed, effect=lambda data: 0.55 * (data.u > 0))
        keys = {"covariates": ["x1"], "alpha": 0.003, "subgroups": True}
        row = scanned(data, "difference", ["u"], **keys).iloc[0]
        if row.survives:
            above = data.u > float(row.split)
            truth = 0.55 * ((data.u[above] > 0).mean() - (data.u[~above] > 0).mean())
            errors.append([row.gap - truth, row.difference_above - row.difference_below - truth])
            covered.append(row.gap_low < truth < row.gap_high)
    corrected, raw = np.mean(errors, axis=0)
    assert len(errors) > 30
    assert abs(corrected) < raw / 2
    assert np.mean(covered) > 0.85
