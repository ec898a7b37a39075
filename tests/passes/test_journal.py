"""A job that was stopped picks up its finished passes, unless the job or its inputs changed."""

import os
from dataclasses import replace

import numpy as np
import pytest

from tests.system import studies
from tests.system.studies import STREAMING, assert_same_results, run
from tramscan.jobs import session
from tramscan.passes import driver
from tramscan.passes.journal import Journal
from tramscan.results.folder import ResultsFolder

ROWS = 6_000
REPEATS = {"repeats": 99}
JOBS = {
    "repeats": {"resampling": REPEATS | {"statistics": True}, "subgroups": True},
    "classic": {"method": "classic", "resampling": REPEATS, "outcome": "event"},
    "cluster": {"weights": "w", "cluster": "hospital", "resampling": REPEATS},
    "permutation": {"resampling": REPEATS | {"scheme": "permutation", "strata": "site"}},
    "tree": {"tree": {"max_depth": 2}, "outcome": "grade", "kind": "ordinal"},
    "scores": {"scores": True, "influence": True, "keep": ["id"], "outcome": ["y", "event"]},
}


@pytest.fixture(autouse=True)
def _long_table(monkeypatch):
    """Under a small budget, hold nothing between passes, as for a table that is far too long."""
    choose = session.choose_route

    def route(source, columns, budget, **options):
        chosen = choose(source, columns, budget, **options)
        streamed = replace(chosen, local=False, whole=False, decodes_once=False)
        return streamed if budget.memory < 10**8 else chosen

    monkeypatch.setattr(session, "choose_route", route)


@pytest.fixture(autouse=True)
def written(monkeypatch):
    """Keep every pass, however quick, and list the entries as they are written."""
    entries, write, clock = [], Journal.write, iter(range(0, 10**9, 100))

    def noting(self, entry, states):
        write(self, entry, states)
        entries.append(entry)

    monkeypatch.setattr(Journal, "write", noting)
    monkeypatch.setattr(driver, "time", type("Clock", (), {"perf_counter": clock.__next__}))
    return entries


@pytest.fixture
def data(tmp_path):
    return studies.write_parts(studies.cohort(ROWS), tmp_path / "data", 3)


def stop_before_publishing(data, output, **keys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResultsFolder, "publish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(data, output, resources=STREAMING, **keys)
    assert not studies.snapshot(output)


@pytest.mark.parametrize("name", JOBS)
def test_no_finished_pass_runs_again(data, tmp_path, written, name):
    run(data, tmp_path / "expected", **JOBS[name])
    stop_before_publishing(data, tmp_path / "results", **JOBS[name])
    finished = len(written)
    results = run(data, tmp_path / "results", resources=STREAMING, **JOBS[name])
    assert finished == len(written) > 5
    # A finished round of repeats stands for the one or two passes that it took.
    assert results.run["passes"]["resumed"] >= finished - 2
    assert_same_results(tmp_path / "results", tmp_path / "expected")
    assert not (tmp_path / "results" / ".tramscan").exists()


def test_other_resources_keep_the_fit(data, tmp_path):
    run(data, tmp_path / "expected", **JOBS["repeats"])
    stop_before_publishing(data, tmp_path / "results", **JOBS["repeats"])
    resources = {"memory": "20MB", "threads": 2}
    results = run(data, tmp_path / "results", resources=resources, **JOBS["repeats"])
    assert results.run["passes"]["resumed"] > 0
    assert_same_results(tmp_path / "results", tmp_path / "expected")


@pytest.mark.parametrize("change", ["job", "rows", "time", "file added"])
def test_a_change_starts_afresh(data, tmp_path, written, change):
    stop_before_publishing(data, tmp_path / "results")
    earlier = set(written)
    written.clear()
    keys = {"covariates": ["age"]} if change == "job" else {}
    if change in ("rows", "file added"):
        name = "part-1.parquet" if change == "rows" else "part-3.parquet"
        studies.write(studies.cohort(ROWS // 3, seed=1), data / name)
    if change == "time":
        os.utime(data / "part-1.parquet", (1e9, 1e9))
    results = run(data, tmp_path / "results", resources=STREAMING, **keys)
    assert earlier.isdisjoint(written)
    afresh = run(data, tmp_path / "afresh", resources=STREAMING, **keys)
    assert results.run["passes"] == afresh.run["passes"]
    run(data, tmp_path / "expected", **keys)
    assert_same_results(tmp_path / "results", tmp_path / "expected")


def test_a_changed_model_file_is_not_mistaken_for_the_old_one(data, tmp_path):
    keys = {"covariates": None, "model": str(tmp_path / "fit" / "model"), "method": "classic"}
    run(data, tmp_path / "fit")
    stop_before_publishing(data, tmp_path / "results", **keys)
    run(data / "part-0.parquet", tmp_path / "fit")
    run(data, tmp_path / "results", resources=STREAMING, **keys)
    run(data, tmp_path / "expected", **keys)
    assert_same_results(tmp_path / "results", tmp_path / "expected")


def test_damaged_entries_are_computed_again(data, tmp_path, written):
    run(data, tmp_path / "expected")
    stop_before_publishing(data, tmp_path / "results")
    for place, entry in enumerate(written):
        content = entry.read_bytes()
        half = len(content) // 2
        flipped = content[:half] + bytes(byte ^ 1 for byte in content[half:])
        entry.write_bytes([b"", content[:half], flipped][place % 3])
    assert run(data, tmp_path / "results", resources=STREAMING).run["passes"]["resumed"] == 0
    assert_same_results(tmp_path / "results", tmp_path / "expected")


def test_equal_questions_have_one_entry(tmp_path):
    journal, name = Journal(tmp_path, "job"), "some name"
    first, second = frozenset([0, 8]), frozenset([8, 0])
    assert list(first) != list(second)
    assert journal.entry([first, name, name]) == journal.entry([second, name, "".join(list(name))])
    assert journal.entry([first, name]) != journal.entry([frozenset([0, 9]), name])


def test_ctrl_c_within_a_write_leaves_no_entry(tmp_path):
    """NumPy closes the archive on its way out, so what it leaves would pass the checksums."""

    class Interrupting:
        def __array__(self, *_, **__):
            raise KeyboardInterrupt

    journal = Journal(tmp_path, "job")
    entry = journal.entry([])
    with pytest.raises(KeyboardInterrupt):
        journal.write(entry, [[np.ones(3), Interrupting()]])
    assert journal.read(entry) is None
