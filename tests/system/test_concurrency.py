"""Calls from several threads at once, and from a forked child."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

import tramscan
from tests.system import studies
from tests.system.studies import assert_same_frames, assert_same_results


@pytest.fixture
def data(tmp_path):
    return studies.write_parts(studies.cohort(24_000), tmp_path / "data", 3)


def scan(data, outcome):
    resources = {"threads": 2, "memory": "16MB"}
    model = tramscan.fit_classical(data, outcome, t="t", covariates=["age", "marker"], **resources)
    return tramscan.effect_modifier_scan(
        model, data, outcome, t="t", candidates=["age", "lab", "site"], repeats=99, **resources
    )


def test_scans_from_several_threads(data):
    expected = {outcome: scan(data, outcome) for outcome in ("y", "event")}
    outcomes = [*expected] * 3
    with ThreadPoolExecutor(len(outcomes)) as pool:
        found = list(pool.map(lambda outcome: scan(data, outcome), outcomes))
    for outcome, table in zip(outcomes, found, strict=True):
        assert_same_frames(table, expected[outcome])


def test_jobs_with_reports_from_several_threads(data, tmp_path):
    folders = [tmp_path / name for name in "abc"]
    with ThreadPoolExecutor(len(folders)) as pool:
        list(pool.map(lambda folder: studies.run(data, folder, report=True), folders))
    for folder in folders[1:]:
        assert_same_results(folder, folders[0])
    assert len({(folder / "report.html").read_text().count("<svg") for folder in folders}) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_scan_after_fork(data):
    expected = scan(data, "y")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_frames(pool.apply_async(scan, (data, "y")).get(timeout=30), expected)
