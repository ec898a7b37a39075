"""Timing in this process, and time and peak memory of jobs in a process of their own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import tramscan

TRAMSCAN = [sys.executable, "-m", "tramscan"]
LIBRARIES = 400  # Megabytes that a run holds before it reads a row.
# A child's peak would start from its parent's, so a small process in between does the waiting.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, peak / 1e6)
"""
_RUN_JOBS = """
import sys, time, tramscan
for job in sys.argv[1:]:
    started = time.perf_counter()
    tramscan.run_job(job)
    print(time.perf_counter() - started)
"""


class Timed(NamedTuple):
    seconds: float
    result: Any


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    printed: list[str]


def fastest(function: Callable[[], Any], runs: int = 5) -> Timed:
    """Time the best of some calls; with more than one, the first only warms up."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return Timed(min(times), result)


def command_cost(command: list[Any], runs: int = 1, env: Mapping[str, str] | None = None) -> Cost:
    """Give the cost of a command's quickest run, with the highest peak of resident memory."""
    found = []
    for _ in range(runs):
        launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(
            launch, capture_output=True, text=True, env={**os.environ, **(env or {})}
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr}")
        *printed, used = done.stdout.splitlines()
        found.append(Cost(*map(float, used.split()), printed))
    return min(found)._replace(peak_megabytes=max(cost.peak_megabytes for cost in found))


def check_first(scan: pd.DataFrame, first: Collection[str]) -> None:
    """A time counts only if the scan ranks the true modifiers first."""
    found = set(scan.reset_index().candidate[: len(first)])
    if found != set(first):
        raise AssertionError(f"The scan ranks {found} first, not {first}.")


def _job_files(folder: str, jobs: Sequence[Mapping[str, Any]]) -> list[Path]:
    files = [Path(folder, f"{number}.yaml") for number in range(len(jobs))]
    for file, job in zip(files, jobs, strict=True):
        file.write_text(json.dumps(job, default=str))
    return files


def whole_command(
    job: Mapping[str, Any],
    runs: int = 1,
    first: Collection[str] = (),
    env: Mapping[str, str] | None = None,
) -> Cost:
    """Run a job through the command line. `first` are the candidates that it must rank first."""
    with tempfile.TemporaryDirectory() as folder:
        cost = command_cost([*TRAMSCAN, "run", *_job_files(folder, [job])], runs, env)
        check_first(tramscan.load_results(Path(folder, "results")).scan, first)
    return cost


def warm_jobs(
    jobs: Sequence[Mapping[str, Any]], first: Collection[str] = ()
) -> tuple[list[float], float]:
    """Give the seconds of `run_job` on each job in turn, in one new process, and its peak."""
    with tempfile.TemporaryDirectory() as folder:
        cost = command_cost([sys.executable, "-c", _RUN_JOBS, *_job_files(folder, jobs)])
        check_first(tramscan.load_results(Path(folder, "results")).scan, first)
    return list(map(float, cost.printed)), cost.peak_megabytes


def duration(seconds: float) -> str:
    """Spell a time with three digits."""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"
