"""Ordinary studies that invite a wrong answer, a needless refusal or a leak."""

import logging
import re

import numpy as np
import pandas as pd
import pytest

import tramscan
from tests.scan import naive_fits
from tests.system import studies, trials
from tests.system.trials import analyse, assert_close, assert_same_tables


def run(data, folder, kind, **keys):
    path = studies.write(data, folder / "data.parquet")
    job = trials.job_keys(kind, data=str(path), **keys)
    return tramscan.run_job(job, output=folder / "results")


def report_text(folder):
    page = (folder / "results" / "report.html").read_text()
    return " ".join(re.sub(r"<(style|script).*?</\1>|<[^>]*>", " ", page, flags=re.S).split())


@pytest.mark.parametrize("barren", ["p", "s"], ids=["the reference", "another level"])
@pytest.mark.parametrize(
    ("kind", "events"), [("binary", "y"), ("ordinal", "y"), ("hazard", "died"), ("rate", "y")]
)
def test_a_site_without_events_carries_no_information(kind, events, barren):
    data = trials.trial(kind)
    data = data[(data.site != barren) | (data.index < 100)]
    data.loc[data.site == barren, events] = 0
    keys = {"covariates": ["x1", "site"], "candidates": ["u", "site"]}
    found = analyse(data, kind, **keys)
    assert found.run["outcomes"]["y"]["uninformative"] == [f"site[{barren}]"]
    assert any(f"site[{barren}]" in notice for notice in found.run["notices"])
    assert (found.scan.status == "ok").all()
    others = data[data.site != barren]
    x = np.column_stack([others.t, others.x1, naive_fits.indicators(others.site)[:, 1:]])
    twin, row = naive_fits.fit(kind, others, x), found.coefficients.iloc[0]
    assert (row.estimate, row.se_robust) == pytest.approx(
        (twin.slopes[0], twin.robust_errors()[0]), rel=1e-5
    )


@pytest.mark.parametrize("kind", trials.KINDS)
def test_subgroups_have_their_own_slopes(kind):
    """Shared slopes would turn the confounder's two slopes into opposite effects."""
    data = trials.baseline(8000)
    shift = data.x1 * np.where(data.sex == "m", 1.0, 0.1)
    data = trials.with_outcome(data.assign(t=1 * (data.x1 > data.v)), shift, kind)
    keys = {"covariates": ["x1", "sex"], "candidates": ["sex"], "alpha": 0.9999, "subgroups": True}
    table = analyse(data, kind, **keys).subgroups
    effects, ends = trials.shifts(table, kind), trials.shifts(table, kind, "_high")
    assert table.group.tolist() == ["f", "m"]
    assert (np.abs(effects) < 1.5 * (ends - effects)).all()


@pytest.mark.parametrize("kind", trials.KINDS)
def test_one_huge_weight_is_named(kind):
    data = trials.trial(kind)
    data.loc[3, "weight"] = 1e5
    with pytest.raises(tramscan.TramscanError, match=r"'weight'.*100,?000"):
        analyse(data, kind, weights="weight")


def test_no_headline_claims_a_test_that_three_clusters_cannot_give(tmp_path):
    data = trials.trial("continuous").assign(y2=lambda data: data.y + data.v)
    path = studies.write(data.assign(unit=data.index % 3), tmp_path / "data.parquet")
    keys = {"outcome": ["y", "y2"], "covariates": ["x1"], "candidates": ["u"], "cluster": "unit"}
    printed = studies.command("run", studies.job_file(tmp_path, path, report=True, **keys)).stdout
    for text in (printed, report_text(tmp_path)):
        assert re.search("(nothing|no candidate) could be tested", text.lower())
        assert "no firm evidence" not in text.lower()
    assert tramscan.load_results(tmp_path / "results").scan.p_value.isna().all()


def test_bystanders_are_explained_by_the_modifier():
    """`x1` flags only because a strong modifier that the model lacks bends its odds ratios."""
    data = trials.trial("binary", 100_000, effect=lambda data: 0.5 + 3.0 * (data.u > 0))
    data["copy"] = data.u + 0.7 * data.v
    table = trials.scanned(data, "binary", ["x1", "copy", "u"], covariates=["x1", "x2", "u"])
    assert table.survives.all()
    assert table.explained_by.fillna("").to_dict() == {"u": "", "copy": "u", "x1": "u"}


@pytest.mark.parametrize("column", ["y", "x1"])
def test_a_missing_code_in_the_model_stops_the_job_until_it_is_declared(column):
    data = trials.trial("difference")
    lacking = (data.t == 1) & (data.x2 > 0.7)
    coded = data.assign(**{column: data[column].mask(lacking, -999)})
    with pytest.raises(tramscan.InputError, match=rf"'{column}'.*-999.*missing"):
        analyse(coded, "continuous")
    expected = analyse(data.assign(**{column: data[column].mask(lacking)}), "continuous")
    for missing in ([-999], {column: [-999]}):
        assert_same_tables(analyse(coded, "continuous", missing=missing), expected)
    real = analyse(coded, "continuous", missing={column: []})
    assert real.run["outcomes"]["y"]["rows_dropped"] == 0


def test_a_missing_code_in_a_candidate_is_a_notice():
    data = trials.trial("binary")
    (notice,) = analyse(data.assign(u=data.u.mask(data.v > 1, 9999)), "binary").run["notices"]
    assert re.search(r"'u'.*9999.*missing", notice)


@pytest.mark.parametrize("column", ["t", "y"])
def test_mixed_case_stops_the_job_until_levels_merge_it(column):
    data = trials.trial("binary")
    words = np.where(data[column], np.where(data.index % 9, "Yes", "yes"), "No")
    with pytest.raises(tramscan.InputError, match=r"'Yes', 'yes'.*`levels`"):
        analyse(data.assign(**{column: words}), "binary")
    merged = trials.scanned(
        data.assign(**{column: words}), "binary", ["u"], levels={column: ["No", ["Yes", "yes"]]}
    )
    assert merged.p_value["u"] == pytest.approx(trials.scanned(data, "binary", ["u"]).p_value["u"])


def test_a_candidate_keeps_its_case():
    data = trials.trial("binary")
    data["gene"] = np.array(["AA", "Aa", "aa"])[data.index % 3]
    results = analyse(data, "binary", candidates=["gene"])
    assert results.paths.value.tolist() == ["AA", "Aa", "aa"]
    assert "differ only in case" in results.run["notices"][0]


@pytest.mark.parametrize("method", ["calibrated", "classic"])
def test_no_result_shows_the_value_of_a_few_people(method, tmp_path):
    data, rng = (
        trials.trial("continuous", 400, effect=lambda data: 3 * data.u),
        np.random.default_rng(1),
    )
    days = 12_000 + 20 * data.u.rank().astype(int)
    data["born"] = pd.Timestamp("1930-01-01") + pd.to_timedelta(days, "D")
    data["income"] = (5e4 * np.exp(data.u)).round(2)
    rare = np.char.add("Rare", rng.integers(100, 175, len(data)).astype(str))
    data["surname"] = np.where(np.abs(data.u) > 0.5, np.where(data.u > 0, "Ames", "Bell"), rare)
    keys = {"candidates": ["born", "income", "surname"], "prespecified": ["surname", "income"]}
    keys |= {"tree": {"min_leaf": 20}, "method": method, "report": True}
    results = run(data, tmp_path, "continuous", **keys)
    assert results.scan.flag.all()
    shown = "\n".join(getattr(results, name).to_csv() for name in results.tables)
    words = set(re.findall(r"[\w.-]+", shown + report_text(tmp_path)))
    assert {"Ames", "Bell"} <= words
    private = [*rare, *data.born.dt.strftime("%Y-%m-%d"), *data.income.map(repr)]
    # The first of a month may be the roundest cut, and someone's birthday too.
    assert not {word for word in words.intersection(private) if not word.endswith("-01")}


def test_the_python_functions_log_their_notices(caplog):
    data = trials.trial("binary").assign(t=lambda data: np.where(data.t, "drug", "placebo"))
    data.loc[:6, "x1"] = np.nan
    with caplog.at_level(logging.INFO, "tramscan"):
        model = tramscan.fit_classical(data, "y", t="t", covariates=["x1"])
        assert "'drug' is the reference arm" in caplog.text
        caplog.clear()
        tramscan.effect_modifier_scan(model, data, "y", t="t", candidates=["u"])
        assert "7 rows were dropped" in caplog.text
        caplog.clear()
        notices = analyse(data, "binary").run["notices"]
        assert caplog.messages == notices
    assert len(notices) == 2
    assert len(analyse(data, "binary", levels={"t": ["placebo", "drug"]}).run["notices"]) == 1


def test_a_mistyped_keyword_is_named():
    with pytest.raises(TypeError, match="Did you mean 'covariates'"):
        tramscan.fit_classical(trials.trial("binary"), "y", t="t", covariate=["x1"])


def test_a_classic_scan_of_a_rank_fit_refits_first():
    data, names = trials.trial("difference", effect=lambda data: data.u), ["u", "x1", "visits"]
    ranks, bernstein = (
        tramscan.fit_classical(data, "y", t="t", covariates=trials.COVARIATES, method=method)
        for method in ("calibrated", "classic")
    )
    assert ranks.nodes["y"].intercept.kind != bernstein.nodes["y"].intercept.kind
    for method in ("classic", "calibrated"):
        found, expected = (
            tramscan.effect_modifier_scan(model, data, "y", t="t", candidates=names, method=method)
            for model in (ranks, bernstein)
        )
        assert_close(found, expected)


def test_a_job_in_the_words_of_the_first_manual_runs(tmp_path):
    data = trials.trial("binary", effect=lambda data: 1.5 * (data.u > 0))
    data = data.rename(columns={"y": "recovered", "u": "age", "x1": "lab_a", "x2": "lab_b"})
    data = data.assign(arm=np.where(data.t, "drug", "placebo"), site=data.hospital % 6)
    studies.write(
        data.assign(id=data.index, pain=data.visits.clip(upper=3)), tmp_path / "c.parquet"
    )
    (tmp_path / "job.yaml").write_text("""
        data: c.parquet
        outcome: [recovered, pain]
        kind: {recovered: binary, pain: ordinal}
        treatment: arm
        covariates: [age, stage]
        candidates: [age, stage, site, "lab_*"]
        levels:
          arm: [placebo, drug]
          stage: [I, II, III]
        categorical: [site]
        column: "arm[drug]"
        method: calibrated
        alpha: 0.01
        weights: weight
        cluster: hospital
        scores: true
        influence: true
        keep: [id]
        misfit: true
        subgroups: true
        tree: {max_depth: 2, min_leaf: 200}
        resampling: {repeats: 199, scheme: signflip, seed: 1, statistics: true}
        resources: {threads: 1, memory: 200MB}
        output: found
    """)
    assert studies.command("run", tmp_path / "job.yaml").exit_code == 0
    files = ["scan.csv", "scan.parquet", "coefficients.parquet", "paths.parquet", "model"]
    files += ["subgroups.parquet", "tree.parquet", "repeats.parquet", "scores", "influence"]
    assert {*files, "report.html", "run.json"} <= {p.name for p in (tmp_path / "found").iterdir()}
    row = tramscan.load_results(tmp_path / "found").scan.iloc[0]
    assert (row.outcome, row.candidate, row.test, row.flag) == ("recovered", "age", "cusum", True)
    assert row.p_value <= row.p_adjusted
    assert row.p_resampled_low <= row.p_resampled <= row.p_maxt < 0.05
    assert row.odds_ratio_below < 2 < row.odds_ratio_above
    assert (row.n, row.n_missing, row.stat > row.crit_5pct) == (2000, 0, True)
