"""Each outcome's tests, ranked, with their corrections and repeats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tramscan.errors import TramscanError
from tramscan.fit.uncertainty import FEWEST_CLUSTERS
from tramscan.passes.driver import Passes
from tramscan.scan.groups import Scheme, count_groups
from tramscan.scan.inputs import Candidate, Floats
from tramscan.scan.records import Test, holm
from tramscan.scan.sweep import sweep
from tramscan.scores.contrasts import ColumnScores

DRAWN_PATHS = 100
_PRUNE_EVERY = 2048


@dataclass(eq=False)
class Entry:
    """One row of the scan's table. `extras` holds the columns that options add."""

    scores: ColumnScores
    candidate: Candidate
    test: Test
    p_adjusted: float = math.nan
    flag: bool = False
    extras: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    """The score columns of one outcome, whose tests are corrected together."""

    name: str
    scores: Sequence[ColumnScores]
    modelled: frozenset[str] = frozenset()


Recorder = Callable[[str, list[Entry], int, Floats], None]


def rank(
    passes: Passes,
    families: Sequence[Family],
    candidates: Sequence[Candidate],
    scheme: Scheme,
    alpha: float,
    *,
    deciles: bool = False,
    keep_grids: bool = False,
    record: Recorder | None = None,
) -> list[list[Entry] | TramscanError]:
    """Give each family's entries, strongest first, or its error. All share the reading."""
    owners = [(place, one) for place, family in enumerate(families) for one in family.scores]
    tables: list[list[Entry]] = [[] for _ in families]
    errors: dict[int, TramscanError] = {}
    with passes.stage("scan", len(owners) * (2 * len(candidates) + 1)):
        found = sweep(passes, [scores for _, scores in owners], candidates, deciles=deciles)
        for done, (candidate, tests) in enumerate(zip(candidates, found, strict=True), 1):
            for (place, scores), test in zip(owners, tests, strict=True):
                if isinstance(test, TramscanError):
                    errors.setdefault(place, test)
                    continue
                if candidate.name in families[place].modelled:
                    test = test.untested("already modelled")
                tables[place].append(Entry(scores, candidate, test))
            if len(errors) == len(families):
                break
            if done % _PRUNE_EVERY == 0 and not (scheme.repeats or keep_grids):
                for entries in tables:
                    _drop_grids(entries, alpha)
    for place, (family, entries) in enumerate(zip(families, tables, strict=True)):
        try:
            if scheme.repeats and place not in errors:
                _repeat(passes, entries, scheme, record and partial(record, family.name))
        except TramscanError as error:
            errors[place] = error
        _correct(entries, alpha)
    return [errors.get(place, entries) for place, entries in enumerate(tables)]


def tested(entries: Sequence[Entry]) -> list[Entry]:
    """Give the entries that have a test."""
    return [entry for entry in entries if entry.test.status == "ok"]


def _strength(entry: Entry) -> tuple[bool, float, float]:
    test = entry.test
    if test.status != "ok":
        return True, 0.0, 0.0
    return False, test.log_p, -test.stat / test.critical


def _drop_grids(entries: list[Entry], alpha: float) -> None:
    for entry in sorted(tested(entries), key=_strength)[DRAWN_PATHS:]:
        if entry.test.grid is not None and entry.test.log_p >= math.log(alpha):
            entry.test = replace(entry.test, grid=None)


def _correct(entries: list[Entry], alpha: float) -> None:
    entries.sort(key=_strength)
    ranked = tested(entries)
    adjusted = holm(np.array([entry.test.log_p for entry in ranked]))
    for entry, p_adjusted in zip(ranked, adjusted.tolist(), strict=True):
        entry.p_adjusted, entry.flag = p_adjusted, entry.test.log_p < math.log(alpha) - 1e-12


def _repeat(
    passes: Passes, entries: list[Entry], scheme: Scheme, record: Callable[..., None] | None
) -> None:
    from tramscan.scan.resampling import resample  # Its kernels load only for jobs that repeat.

    ranked = tested(entries)
    if not ranked:
        return
    clusters = scheme.clusters
    if clusters and passes.run(count_groups(ranked[0].scores, clusters)) < FEWEST_CLUSTERS:
        for entry in ranked:
            entry.test = entry.test.untested("too few clusters")
        return
    family = [(entry.scores, entry.candidate, entry.test) for entry in ranked]
    found = resample(passes, family, scheme, record and partial(record, ranked))
    for place, entry in enumerate(ranked):
        entry.extras |= {
            "p_resampled": found.p_value[place],
            "p_resampled_low": found.low[place],
            "p_resampled_high": found.high[place],
            "p_maxt": found.p_maxt[place],
        }
        if scheme.clusters is not None:
            log_p, critical = math.log(found.p_value[place]), float(found.critical[place])
            entry.test = replace(entry.test, log_p=log_p, critical=max(critical, 1e-300))


def global_p(entries: Sequence[Entry]) -> float | None:
    """Give the p-value of "nothing modifies the effect", if there were repeats."""
    values = [float(entry.extras["p_maxt"]) for entry in entries if "p_maxt" in entry.extras]
    return min(values, default=None)
