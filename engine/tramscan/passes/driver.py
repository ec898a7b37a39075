"""Runs computations over a table: plans each pass, maps it, and merges in row order."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

import numpy as np

from tramscan.errors import TramscanError
from tramscan.passes.budget import Budget
from tramscan.passes.executors import Threads
from tramscan.passes.journal import Journal
from tramscan.passes.progress import Progress
from tramscan.passes.sampling import Extent
from tramscan.passes.steps import Answer, Reduction, Steps, checked, each
from tramscan.passes.tasks import Task
from tramscan.storage.tables import Piece, Source

Value = TypeVar("Value")

BATCH_ROWS = 131_072
_SMALLEST_BATCH = 256
_WIDEST_WAVE = 256
_GROUP_BYTES, _SMALLEST_GROUP = 256 << 20, 100
_READER_BYTES = 128 << 20
_SAMPLED_PIECES = 16
_PAGE_BYTES = 2_500_000  # What a Parquet reader holds for each column.
_WORTH_KEEPING_SECONDS = 0.05


class Passes:
    """A table, and the means to pass over it."""

    def __init__(
        self,
        source: Source,
        budget: Budget,
        executor: Threads,
        progress: Progress,
        journal: Journal | None = None,
    ) -> None:
        self.source, self.budget, self.executor = source, budget, executor
        self.progress, self._journal = progress, journal
        self.rows = source.rows
        self.counts = {"run": 0, "resumed": 0}
        longest = 0 if source.resident else max(piece.rows for piece in source.pieces)
        self._page_bytes = min(24 * longest, _PAGE_BYTES)
        self._partitions = _partition(source.pieces, executor.slots * (1 if executor.local else 2))

    def stage(self, name: str, reductions: int) -> AbstractContextManager[None]:
        """Time and show a stage that expects to take this many reductions."""
        return self.progress.stage(name, reductions * self.rows)

    def extent(self, gather_rows: int = 1 << 18) -> Extent:
        """Describe the table to a computation, which may gather this many rows in a pass."""
        resident = self.source.resident
        roomy = 2 * self.rows <= 48 * gather_rows  # A memo is no larger than the rows gathered.
        return Extent(self.rows, resident, resident and roomy and self.executor.local, gather_rows)

    def wave_size(self, footprint: float, purpose: str) -> int:
        """Say how many computations fit in a pass, if each has a state of `footprint` bytes."""
        resident = self.source.resident
        copies = 1 if resident else min(len(self._partitions), self.budget.threads + 1)
        self.budget.require(footprint, self.budget.states, purpose)
        fitting = int(self.budget.states // max(copies * (footprint + self._page_bytes), 1))
        return max(1, min(fitting, _WIDEST_WAVE))

    def column_groups(
        self, names: Sequence[str], shared: Sequence[str]
    ) -> Iterator[tuple["Passes", slice]]:
        """Cut `names` into groups, each with the passes to take over it and the `shared` columns.

        A short, wide table is read just once, a group at a time; any other is one group.
        """
        size = min(self.budget.held // 2, _GROUP_BYTES) // (16 * self.rows) - len(shared)
        if self.source.resident or not self.executor.local or size < _SMALLEST_GROUP:
            yield self, slice(None)
            return
        for first in range(0, len(names), size):
            group = slice(first, first + size)
            self.counts["run"] += 1
            columns, means = [*shared, *names[group]], (self.budget, self.executor, self.progress)
            yield Passes(self.source.load(columns), *means), group

    def attempt(
        self,
        computations: Iterable[Steps[Value]],
        *,
        wave: int = _WIDEST_WAVE,
        row_bytes: int = 0,
        apart: int = 0,
    ) -> Iterator[Value | TramscanError]:
        """Give each computation's result or error; `wave` of them share their passes.

        `row_bytes` is what a wave derives from each row of a chunk. Computations with little to
        share may go `apart`, so many to a thread: then no thread waits for another's pass to
        end, and each keeps its states in its cache.
        """
        remaining, threads = iter(computations), self.budget.threads
        if apart and self.executor.local:
            listed = list(remaining)
            size = min(apart, wave // threads, len(listed) // threads)
            if size:
                alone = copy(self)
                alone.executor, alone._partitions = self.executor.alone(), [self.source.pieces]
                waves = _cut(listed, -(-len(listed) // (size * threads)) * threads)
                run = partial(alone.attempt, row_bytes=row_bytes)
                yield from chain.from_iterable(self.executor.map(lambda some: [*run(some)], waves))
                return
            remaining = iter(listed)
        while sharing := list(islice(remaining, wave)):
            steps = each(sharing, self.executor.map)
            try:
                reductions = next(steps)
                while True:
                    reductions = steps.send(self._answer(reductions, row_bytes))
            except StopIteration as stop:
                results = stop.value
            yield from results

    def run(self, steps: Steps[Value], *, row_bytes: int = 0) -> Value:
        """Give one computation's result."""
        (result,) = self.attempt([steps], row_bytes=row_bytes)
        return checked(result)

    def _answer(self, reductions: list[Reduction], row_bytes: int) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for sampled in (True, False):
            group = [one for one in reductions if bool(one.sample_rows) == sampled]
            if group:
                found = self._map(group, row_bytes) if sampled else self._resume(group, row_bytes)
                answers.update(zip(map(id, group), found, strict=True))
        return [answers[id(one)] for one in reductions]

    def _resume(self, reductions: list[Reduction], row_bytes: int) -> Sequence[Answer]:
        def take_pass() -> list[Answer]:
            self.counts["run"] += 1
            return self._map(reductions, row_bytes)

        if self.source.resident or not all(one.durable for one in reductions):
            return take_pass()
        return self.remembered(reductions, take_pass, len(reductions))

    def remembered(
        self, question: object, compute: Callable[[], list[Answer]], reductions: int
    ) -> Sequence[Answer]:
        """Give the answers that a killed run left for `question`; or compute and record them."""
        if self._journal is None:
            return compute()
        entry = self._journal.entry(question)
        if (stored := self._journal.read(entry)) is not None:
            self.counts["resumed"] += 1
            self.progress.tick(reductions * self.rows)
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

    def _map(self, reductions: list[Reduction], row_bytes: int) -> list[Answer]:
        slots, resident = self.executor.slots, self.source.resident
        columns = len({name for reduction in reductions for name in reduction.columns})
        room = self.budget.batches // self.budget.threads // (16 * columns + row_bytes + 64)
        batch_rows = min(BATCH_ROWS, max(room, _SMALLEST_BATCH))
        partitions = self._partitions
        # The readers of a very wide model's columns may not fit side by side.
        readers = max(self.budget.states, _READER_BYTES) // max(columns * self._page_bytes, 1)
        if readers < slots and self.executor.local:
            slots = max(readers, 1)
            partitions = _partition(self.source.pieces, slots)
        wanted = 0 if resident else max(reduction.sample_rows for reduction in reductions)
        if wanted:
            pieces = self.source.pieces
            spread = np.linspace(0, len(pieces) - 1, min(len(pieces), _SAMPLED_PIECES))
            partitions = _partition([pieces[round(place)] for place in spread], slots)
            batch_rows = min(batch_rows, -(-wanted // len(spread)))
        elif resident and (len(reductions) % slots == 0 or len(reductions) > 4 * slots):
            partitions = [self.source.pieces]  # Nothing is read twice, and no state is doubled.
        groups = _cut(reductions, max(1, slots // len(partitions)))
        spare = not resident and 2 * len(partitions) * len(groups) <= slots and self.executor.local
        tasks = [Task(pieces, batch_rows, bool(wanted), spare) for pieces in partitions]
        return self.executor.reduce(tasks, groups, self.progress.tick)


def _cut(items: list[Any], parts: int) -> list[list[Any]]:
    edges = [len(items) * part // parts for part in range(parts + 1)]
    return [items[first:end] for first, end in pairwise(edges) if end > first]


def _partition(pieces: Sequence[Piece], parts: int) -> list[Sequence[Piece]]:
    """Cut the pieces into runs with about equally many rows."""
    total = sum(piece.rows for piece in pieces)
    runs: dict[int, list[Piece]] = {}
    before = 0
    for piece in pieces:
        runs.setdefault((2 * before + piece.rows) * parts // (2 * total), []).append(piece)
        before += piece.rows
    return list(runs.values())
