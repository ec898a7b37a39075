"""Shapes of table that once cost far more than their size: `python -m bench.cliffs FOLDER [WORDS]`.

A cell is one row of one candidate, and its cost is the CPU time of the whole command. Each shape
must cost at most three times a plain job's cell, or else a tenth of what it costs in release 0.1,
which is taken from git and timed in the same run.
"""

import io
import subprocess
import tarfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from bench.datasets import JOB, MODIFIERS, Store, names, with_store
from bench.measure import duration, whole_command
from bench.table import Table, chosen

RELEASE = "151ea88"


class Shape(NamedTuple):
    name: str
    data: str
    candidates: int
    keys: dict[str, Any]


FACTORS, ADJUSTED = {"candidates": "f*"}, {"covariates": [*names(5), "f1"]}
SHAPES = [
    Shape("a 1,000-level covariate", "1k levels", 20, ADJUSTED),
    Shape("a 1,000-level covariate, a report", "1k levels", 20, {**ADJUSTED, "report": True}),
    Shape("100-level modifiers, a report", "100 levels", 20, {**FACTORS, "report": True}),
    Shape("90,000-level candidates", "90k levels", 5, FACTORS),
    Shape(
        "100 five-level covariates",
        "5 levels",
        30,
        {"candidates": "f[123][0-9]", "covariates": "f*"},
    ),
    Shape("weights", "5k x 1k", 1_000, {"weights": "weight"}),
    Shape("a tree of depth 8", "deep", 200, {"tree": {"max_depth": 8, "min_leaf": 100}}),
    Shape("2,000 files", "small files", 30, {}),
    Shape(
        "genotypes, a report", "5k x 50k genotypes", 50_000, {"candidates": "g*", "report": True}
    ),
]


@cache
def released(store: Store) -> dict[str, str]:
    """Give the environment in which a command is release 0.1's, with its kernels compiled."""
    folder, archive = store.folder.absolute() / RELEASE, ["git", "archive", RELEASE, "engine"]
    if not folder.exists():
        content = subprocess.check_output(archive, cwd=Path(__file__).parents[1])
        with tarfile.open(fileobj=io.BytesIO(content)) as files:
            files.extractall(folder, filter="data")
    env, small = {"PYTHONPATH": str(folder / "engine")}, Store(store.folder, 0.0).path("features")
    keys = {"weights": "weight", "tree": {}, "candidates": ["x*", "town"], "report": True}
    whole_command(JOB | {"data": small} | keys, env=env)
    return env


@with_store
def main(store: Store, words: tuple[str, ...]) -> None:
    """Time the shapes whose names hold any of WORDS, or all."""
    headings = ["shape", "rows x candidates", "CPU", "ns a cell", "release 0.1", "at most", "peak"]
    table = Table(headings, [33, 17, 7, 9, 11, 7, 8])
    plain = whole_command(JOB | {"data": store.path("1M x 30")}, 2, MODIFIERS)
    usual = 1e9 * plain.cpu_seconds / (30 * store.rows("1M x 30"))
    size = f"{store.rows('1M x 30'):,} x 30"
    table.add(["plain", size, duration(plain.cpu_seconds), f"{usual:,.0f}", "", "", ""])
    for shape in SHAPES:
        with table.measuring(shape.name):
            if chosen(shape.name, words):
                job, rows = JOB | {"data": store.path(shape.data)}, store.rows(shape.data)
                cost, cells = whole_command(job | shape.keys, 2), rows * shape.candidates
                cell, before = 1e9 * cost.cpu_seconds / cells, 0.0
                if cell > 3 * usual:
                    earlier = whole_command(job | shape.keys, env=released(store))
                    before = 1e9 * earlier.cpu_seconds / cells
                most = max(before / 10, 3 * usual)
                row = [shape.name, f"{rows:,} x {shape.candidates:,}", duration(cost.cpu_seconds)]
                row += [f"{ns:,.0f}" if ns else "" for ns in (cell, before, most)]
                table.add([*row, f"{cost.peak_megabytes:,.0f} MB"], cell <= most)
    table.finish()


if __name__ == "__main__":
    main()
