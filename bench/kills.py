"""Kill a job at random moments; no folder may look complete and be wrong, and reruns must agree.

    python -m bench.kills [--kills 20] [--rows 400000]

Each trial starts from a folder that holds another job's results, so that a mixture would show.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

COMMAND = [sys.executable, "-m", "tramscan"]
SETTINGS = ["resources={memory: 16MB, threads: 1}", "report=false", "subgroups=true", "scores=true"]


class Trial(NamedTuple):
    """`left` is what the kill left published: the earlier run, the new run, no run, or WRONG."""

    seconds: float
    left: str
    resumed: int
    rerun_agrees: bool


def command(folder: Path, output: str, *settings: str) -> list[str]:
    options = [word for setting in (*SETTINGS, *settings) for word in ("--set", setting)]
    return [*COMMAND, "run", str(folder / "job.yaml"), "--output", str(folder / output), *options]


def finish(line: list[str]) -> None:
    subprocess.run(line, check=True, capture_output=True)


def killed(line: list[str], seconds: float) -> bool:
    """Send SIGKILL after this long, and say whether the job was still there to receive it."""
    try:
        subprocess.run(line, check=True, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return True
    return False


def agrees(found: Path, expected: Path) -> bool:
    """Say whether two folders list the same files, and hold the same numbers to the last bit."""
    files = [json.loads((one / "run.json").read_text())["files"] for one in (found, expected)]
    return files[0] == files[1] and all(
        (found / name).is_file()
        and (
            pd.read_parquet(found / name).equals(pd.read_parquet(expected / name))
            if name.endswith(".parquet")
            else (found / name).read_bytes() == (expected / name).read_bytes()
        )
        for name in files[0]
    )


def published(folder: Path) -> str:
    if not (folder / "results" / "run.json").exists():
        return "no run"
    matches = (name for name in ("earlier", "new") if agrees(folder / "results", folder / name))
    return next((f"{name} run" for name in matches), "WRONG")


def trials(folder: Path, kills: int, rows: int, repeats: int, seed: int = 0) -> Iterator[Trial]:
    """Kill once in each of `kills` equal parts of the time that the job takes."""
    finish([*COMMAND, "simulate", str(folder), "--rows", str(rows), "--candidates", "10"])
    finish(command(folder, "earlier", "covariates=[x1]", "resampling.repeats=9"))
    repeating = f"resampling.repeats={repeats}"
    began = time.perf_counter()
    finish(command(folder, "new", repeating))
    duration, generator = time.perf_counter() - began, random.Random(seed)
    line, results = command(folder, "results", repeating), folder / "results"
    for kill in range(kills):
        while True:
            shutil.rmtree(results, ignore_errors=True)
            shutil.copytree(folder / "earlier", results)
            moment = duration * (kill + generator.random()) / kills
            if killed(line, moment):
                break
            duration = moment  # The job ended first, so it is quicker than was measured.
        left = published(folder)
        finish(line)
        resumed = json.loads((results / "run.json").read_text())["passes"]["resumed"]
        yield Trial(moment, left, resumed, agrees(results, folder / "new"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=2_000)
    options = parser.parse_args()
    print("| kill at | left published | passes resumed | rerun agrees |")
    print("|---|---|---|---|")
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        for trial in trials(Path(folder), options.kills, options.rows, options.repeats):
            print("| {:.2f} s | {} | {} | {} |".format(*trial), flush=True)
            faults += trial.left == "WRONG" or not trial.rerun_agrees
    print(f"{faults} faults in {options.kills} kills")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
