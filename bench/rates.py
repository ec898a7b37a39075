"""Runs a seeded simulation many times, and prints each event's rate beside its target."""

from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import click
import numpy as np

from bench.table import Table

Events = Mapping[str, float]


@dataclass(frozen=True)
class Case:
    """`draw` gives one run's events. Those named with "?" in front have no target.

    Cases of one `pool` are too short to judge alone, so the target is for their mean.
    """

    name: str
    draw: Callable[[np.random.Generator], Events]
    runs: int
    low: float = 0.0
    high: float = 1.0
    pool: str = ""


def _one(case: Case, run: int) -> Events:
    return case.draw(np.random.default_rng([run, *case.name.encode()]))


def command(cases: list[Case]) -> click.Command:
    """Make the command that simulates these cases."""

    @click.command()
    @click.argument("words", nargs=-1)
    @click.option("--share", default=1.0, help="Do only this share of each case's runs.")
    @click.option("--processes", default=2)
    def simulate(words: tuple[str, ...], share: float, processes: int) -> None:
        """Simulate the cases whose names hold any of WORDS, or all."""
        table = Table(["case", "runs", "event", "rate", "target"], [44, 5, 28, 6, 14])
        pools: dict[str, list[Case]] = {}
        for case in cases:
            if not words or any(word in case.name for word in words):
                pools.setdefault(case.pool or case.name, []).append(case)
        with ProcessPoolExecutor(processes) as workers:
            for name, members in pools.items():
                found: list[Events] = []
                for case in members:
                    runs = max(1, round(share * case.runs))
                    found += workers.map(partial(_one, case), range(runs), chunksize=1 + runs // 50)
                for event in found[0]:
                    rate = float(np.nanmean([events[event] for events in found]))
                    target = "" if event[0] == "?" else f"{case.low:.1%}-{case.high:.1%}"
                    met = not target or case.low <= rate <= case.high
                    table.add([name, len(found), event.lstrip("?"), f"{rate:.1%}", target], met)
        table.finish()

    return simulate
