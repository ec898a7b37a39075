"""The manual's examples and the example jobs run as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import tramscan
from tests.system.studies import REPOSITORY, command

CONFIGS = sorted(path.name for path in (REPOSITORY / "configs").glob("*.yaml"))


def follow(page):
    """Run a page's commands and code in order, and give the code's variables."""
    text, variables = (REPOSITORY / "docs" / page).read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            exec(block, variables)
            continue
        for line in block.splitlines():
            typed, _, target = line.partition(" > ")
            program, *arguments = shlex.split(typed)
            result = command(*arguments)
            assert (program, result.exit_code) == ("tramscan", 0), result.stderr
            if target:
                Path(target).write_text(result.stdout, encoding="utf-8")
    return variables


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial():
    variables = follow("tutorial.md")
    scan, results = variables["scan"], variables["results"]
    assert list(scan.index[scan.p_adjusted < 0.05]) == ["x2", "x3"]
    assert abs(float(scan.split["x2"])) < 0.1
    assert results.scan.p_maxt.min() == 0.001
    assert results.tree.split_candidate[0] == "x2"
    assert command("check", "mine.yaml").exit_code == 0


def test_the_python_reference():
    variables = follow("python.md")
    assert list(variables["scan"].index[:2]) == ["x2", "x3"]
    page = (REPOSITORY / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in tramscan.__all__ if f"`{name}" not in page] == []


def test_from_a_scan_to_a_varying_effect_and_back():
    variables = follow("varying-effects.md")
    second, effect, cohort = variables["second"], variables["effect"], variables["cohort"]
    assert variables["modifiers"] == ["x2", "x3"]
    assert effect[cohort.x2 > 0].mean() - effect[cohort.x2 <= 0].mean() > 0.4  # Truly 0.8.
    assert list(second.index[second.status != "ok"]) == ["x2", "x3"]
    assert second.status["x2"] == "already modelled"
    assert second.p_adjusted.min() > 0.05


def test_the_readme_shows_what_its_example_prints():
    shutil.copytree(REPOSITORY / "configs", "configs")
    command("simulate", "demo")
    readme = (REPOSITORY / "README.md").read_text(encoding="utf-8")
    shown = re.search(r"^```text\n(.*?)^```", readme, re.S | re.M)[1].splitlines()
    printed = command("run", "configs/example.yaml").stdout.splitlines()
    assert [line for line in shown if line not in printed] == ["..."]


@pytest.mark.parametrize("name", CONFIGS)
def test_an_example_job(name):
    shutil.copytree(REPOSITORY / "configs", "configs")
    command("simulate", "demo")
    if name == "saved-model.yaml":
        command("run", "configs/example.yaml", "--set", "report=false")
    assert command("run", f"configs/{name}").exit_code == 0
    scan = tramscan.load_results(Path("demo", name).with_suffix("")).scan
    assert list(scan.candidate[:2]) == ["x2", "x3"]
