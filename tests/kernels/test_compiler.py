"""The cache of machine code, in fresh processes, on a small package with a copy of the compiler."""

import shutil
import subprocess
import sys

import pytest

from tramscan import machine
from tramscan.kernels import compiler

SOURCES = {
    "factors": "FACTOR = 2.0",
    "scaling": """
from . import factors
from .compiler import helper
@helper()
def scaled(x):
    return x * factors.FACTOR""",
    "entry": """
from numba import float64
from .compiler import kernel
from .scaling import scaled
@kernel(float64)
def apply(x):
    return scaled(x)""",
    "unrelated": "",
}


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    folder = tmp_path / "kernels"
    folder.mkdir()
    shutil.copy(compiler.__file__, folder)
    for name, source in SOURCES.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return folder


def value_and_whether_compiled(kernels):
    command = [sys.executable, "-Bc", "from kernels.entry import apply; print(apply(1.0))"]
    done = subprocess.run(command, cwd=kernels.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout), "Compiling" in done.stderr


def test_an_edit_compiles_again_what_it_can_reach(kernels):
    assert value_and_whether_compiled(kernels) == (2, True)
    (kernels / "unrelated.py").write_text("FACTOR = 5.0")
    assert value_and_whether_compiled(kernels) == (2, False)
    (kernels / "factors.py").write_text("FACTOR = 3.0")
    assert value_and_whether_compiled(kernels) == (3, True)
    assert len(list(kernels.rglob("*.nbc"))) == 1


def test_a_damaged_cache_is_replaced_or_passed_over(kernels):
    value_and_whether_compiled(kernels)
    (index,), (code,) = kernels.rglob("*.nbi"), kernels.rglob("*.nbc")
    for file, length in (index, 0), (code, 100):
        file.write_bytes(file.read_bytes()[:length])
        assert value_and_whether_compiled(kernels) == (2, True)
    assert value_and_whether_compiled(kernels) == (2, False)
    index.unlink()
    index.mkdir()
    assert value_and_whether_compiled(kernels) == (2, True)


@pytest.mark.skipif(machine.cores() == 1, reason="One core compiles in one process.")
@pytest.mark.parametrize(("python", "here"), [("sys.executable", 0), ("'absent'", 1)])
def test_another_process_compiles_meanwhile(kernels, python, here):
    first = SOURCES["entry"].replace("(float64)", "(float64, meanwhile=['entry'])")
    (kernels / "first.py").write_text(first)
    script = (
        f"import pathlib, sys; sys.executable = {python}; sys.path.append(pathlib.Path('.'));"
        "import kernels.first;"
        "from kernels.entry import apply; print(apply(1.0), len(apply.stats.cache_misses))"
    )
    printed = subprocess.check_output([sys.executable, "-Bc", script], cwd=kernels.parent)
    assert printed.split() == [b"2.0", b"%d" % here]
