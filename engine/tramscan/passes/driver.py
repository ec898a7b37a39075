"""Runs computations over a table: cuts each pass into tasks, maps them, and merges in row order."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

import numpy as np

from tramscan.errors import TramscanError
from tramscan.passes.executors import Threads
from tramscan.passes.features import Feature, Rule, sources
from tramscan.passes.journal import Journal
from tramscan.passes.planner import BATCH_ROWS, Route
from tramscan.passes.progress import Progress
from tramscan.passes.rows import Room, Rows
from tramscan.passes.steps import Answer, Reduction, Steps, checked, each, over_rows
from tramscan.passes.subsets import Blank, CountKept, FilteredPiece
from tramscan.passes.tasks import Task
from tramscan.storage.tables import Piece, Source

Value = TypeVar("Value")

_SAMPLED_PIECES = 16
_WORTH_KEEPING_SECONDS = 0.05


class Passes:
    """A table's rows, or a subset of them, and the means to pass over them."""

    def __init__(
        self,
        source: Source,
        route: Route,
        executor: Threads,
        progress: Progress,
        journal: Journal | None = None,
    ) -> None:
        self.source, self.route, self.executor = source, route, executor
        self.progress, self._journal = progress, journal
        self.rows = Rows(source.rows, route, Room(route.features))
        self._subsets_room = Room(route.subsets, self.rows.room)
        self.counts = {"run": 0, "resumed": 0}
        self._pieces: Sequence[Piece] = source.pieces
        self._rules: tuple[Rule, ...] = ()

    def stage(self, name: str, reductions: int) -> AbstractContextManager[None]:
        """Time and show a stage that expects to take this many reductions."""
        return self.progress.stage(name, reductions * self.rows.count)

    def where(self, rule: Rule, carried: Iterable[Feature] = ()) -> "Passes":
        """Give the rows that `rule` keeps, with those of the features `carried` that are held."""
        self.run(self.rows.hold([rule]))
        (counts,) = self.run(over_rows(CountKept(rule, self._pieces)))
        kept, subset = self.rows.held.get(rule), copy(self)
        subset._rules = (*self._rules, rule)
        subset._pieces = [
            FilteredPiece(end - count, count, piece, rule, kept)
            for piece, count, end in zip(
                self._pieces, counts.tolist(), counts.cumsum().tolist(), strict=True
            )
            if count
        ]
        subset.rows = Rows(int(counts.sum()), self.route, self._subsets_room)
        if kept is not None:
            places = np.flatnonzero(kept)
            spread = self.executor.map if places.size > BATCH_ROWS else map
            subset.rows.carry(self.rows, carried, places, spread)
        return subset

    def alone(self) -> "Passes":
        """Give the same rows, for a thread that works by itself."""
        alone = copy(self)
        alone.executor = self.executor.alone()
        return alone

    def attempt(
        self,
        computations: Iterable[Steps[Value]],
        *,
        footprint: float = 0.0,
        row_bytes: int = 0,
        shared: Iterable[Feature] | None = None,
        together: int = 1,
    ) -> Iterator[Value | TramscanError]:
        """Give each computation's result or error.

        Each has a state of `footprint` bytes, and derives `row_bytes` from each row of a chunk.
        As many as fit share their passes. But if the features that they have `shared` are held,
        each thread takes its own, `together` at a time.
        """
        listed, threads = list(computations), self.executor.threads
        wave = self.route.wave(footprint)
        if shared is not None and self.route.works_alone(
            self.rows.count, len(listed), held=self.rows.holds(shared)
        ):
            wave = min(wave, together)
            if threads > 1 and len(listed) > 1:
                run = partial(self.alone().attempt, footprint=footprint, row_bytes=row_bytes)
                waves = _cut(listed, max(-(-len(listed) // wave), threads))
                return chain.from_iterable(self.executor.map(lambda some: [*run(some)], waves))
        return self._in_waves(iter(listed), wave, row_bytes)

    def gather(self, computations: Iterable[Steps[Value]], **sizes: Any) -> list[Value]:
        """Give each computation's result, as `attempt` does, and fail if one does."""
        return [checked(result) for result in self.attempt(computations, **sizes)]

    def run(self, steps: Steps[Value], *, row_bytes: int = 0) -> Value:
        """Give one computation's result."""
        return checked(next(self._in_waves(iter([steps]), 1, row_bytes)))

    def remembered(
        self, question: object, compute: Callable[[], list[Answer]], reductions: int
    ) -> Sequence[Answer]:
        """Give the answers that a killed run left for `question`; or compute and record them."""
        if self._journal is None:
            return compute()
        entry = self._journal.entry((self._rules, question))
        if (stored := self._journal.read(entry)) is not None:
            self.counts["resumed"] += 1
            self.progress.tick(reductions * self.rows.count)
            return stored
        started = time.perf_counter()
        answers = compute()
        states = [answer for answer in answers if isinstance(answer, list)]
        size = sum(array.nbytes for state in states for array in state)
        # Writing takes about a nanosecond a byte; keep it to a few percent of what it saves.
        worth = time.perf_counter() - started > max(_WORTH_KEEPING_SECONDS, 4e-8 * size)
        if worth and len(states) == len(answers):
            self._journal.write(entry, states)
        return answers

    def _in_waves(
        self, computations: Iterator[Steps[Value]], wave: int, row_bytes: int
    ) -> Iterator[Value | TramscanError]:
        while sharing := list(islice(computations, wave)):
            steps = each(sharing, self.executor.map)
            try:
                reductions = next(steps)
                while True:
                    reductions = steps.send(self._answer(reductions, row_bytes * len(sharing)))
            except StopIteration as stop:
                results = stop.value
            yield from results

    def _answer(self, reductions: list[Reduction], row_bytes: int) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for sampled in (True, False):
            if group := [one for one in reductions if bool(one.sample_rows) == sampled]:
                answers.update(zip(map(id, group), self._pass(group, row_bytes), strict=True))
        return [answers[id(one)] for one in reductions]

    def _pass(self, reductions: list[Reduction], row_bytes: int) -> Sequence[Answer]:
        columns, held = sources(reductions, self.rows.held.get)
        slots, rows = self.executor.slots, self.rows.count
        reads_files = bool(columns) and not self.route.whole
        if self.executor.local:
            slots = min(slots, self.route.readers(len(columns)), rows // 16_384 + len(reductions))
        parts, batch_rows = (
            slots * (1 if self.executor.local else 2),
            self.route.batch_rows(len(columns), row_bytes),
        )
        pieces, wanted = self._pieces, max(reduction.sample_rows for reduction in reductions)
        if (
            not reads_files
            and len(reductions) > 1
            and (len(reductions) % slots == 0 or rows < BATCH_ROWS)
        ):
            parts = 1  # Nothing is read twice, and no state is doubled.
        if not columns:
            pieces = [Blank(first, end - first) for first, end in pairwise(_edges(rows, parts))]
        elif wanted:
            spread = np.linspace(0, len(pieces) - 1, min(len(pieces), _SAMPLED_PIECES))
            pieces = [pieces[round(place)] for place in spread]
            batch_rows = min(batch_rows, -(-wanted // len(pieces)))
        partitions = _partition(pieces, parts)
        groups = _cut(reductions, max(1, slots // len(partitions)))
        spare = reads_files and 2 * len(partitions) * len(groups) <= slots and self.executor.local
        tasks = [Task(own, batch_rows, held, bool(wanted and columns), spare) for own in partitions]

        def take() -> list[Answer]:
            self.counts["run"] += reads_files and not wanted
            return self.executor.reduce(tasks, groups, self.progress.tick)

        if wanted or not reads_files or not all(one.durable for one in reductions):
            return take()
        return self.remembered(reductions, take, len(reductions))


def _edges(count: int, parts: int) -> list[int]:
    return sorted({count * part // parts for part in range(parts + 1)})


def _cut(items: list[Any], parts: int) -> list[list[Any]]:
    return [items[first:end] for first, end in pairwise(_edges(len(items), parts))]


def _partition(pieces: Sequence[Piece], parts: int) -> list[Sequence[Piece]]:
    """Cut the pieces into runs with about equally many rows."""
    total = sum(piece.rows for piece in pieces)
    runs: dict[int, list[Piece]] = {}
    before = 0
    for piece in pieces:
        runs.setdefault((2 * before + piece.rows) * parts // (2 * total), []).append(piece)
        before += piece.rows
    return list(runs.values())
