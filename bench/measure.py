"""Timing in this process, and time and peak memory of whole commands."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

TRAMSCAN = [sys.executable, "-m", "tramscan"]
# A child's peak would start from its parent's, so a small process in between does the waiting.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024))
"""


class Timed(NamedTuple):
    seconds: float
    result: Any


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


def fastest(function: Callable[[], Any], runs: int = 5) -> Timed:
    """Time the best of some calls; with more than one, the first only warms up."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return Timed(min(times), result)


def command_cost(command: list[Any], runs: int = 1, env: Mapping[str, str] | None = None) -> Cost:
    """Give a command's best time and its highest peak of resident memory."""
    found = []
    for _ in range(runs):
        launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(
            launch, capture_output=True, text=True, env={**os.environ, **(env or {})}
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr}")
        found.append([float(word) for word in done.stdout.split()])
    return Cost(min(seconds for seconds, _ in found), max(peak for _, peak in found) / 1e6)


def job_cost(
    job: Path, *settings: str, runs: int = 1, env: Mapping[str, str] | None = None
) -> Cost:
    """Run a job through the command line, with `KEY=VALUE` settings."""
    overrides = [word for setting in settings for word in ("--set", setting)]
    return command_cost([*TRAMSCAN, "run", job, *overrides], runs, env)


def duration(seconds: float) -> str:
    """Spell a time with three digits."""
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
