"""The rows that an analysis uses, with its candidates as codes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import TypeVar

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.grids import encode
from tramscan.kernels.grids import MOST_BINS, bin_count
from tramscan.passes.driver import Passes
from tramscan.passes.features import Feature, Integers, Rule
from tramscan.passes.progress import Progress

Item = TypeVar("Item")
Value = TypeVar("Value")


class Cohort:
    """Each candidate's grid is found once. A subset keeps the grids, and joins their bins.

    Unless it must `keep_grids`, a cohort forgets those of candidates whose codes it cannot keep.
    """

    def __init__(self, passes: Passes, candidates: int, *, keep_grids: bool = False) -> None:
        self.passes, self.rows, self.most_bins = passes, passes.rows, MOST_BINS
        self.coded: dict[Candidate, Coded] = {}
        self.extremes: dict[
            Candidate, Integers
        ] = {}  # The least and greatest keys, for whoever asks.
        self._keep_grids, self._crowded = (
            keep_grids,
            candidates > passes.route.coded_at_once(self.rows.count),
        )

    def where(self, rule: Rule, carried: Iterable[Feature]) -> "Cohort":
        """Give the rows that `rule` keeps, with the features and codes `carried`."""
        subset = Cohort(self.passes.where(rule, carried), 0, keep_grids=True)
        subset.coded, subset.most_bins = self.coded, bin_count(subset.rows.count)
        return subset

    def side_by_side(
        self, work: Callable[["Cohort", Item], Value], items: Sequence[Item]
    ) -> Iterable[Value]:
        """Do some work on these rows for each item; on a thread each, if all is in memory."""
        passes, route = self.passes, self.passes.route
        at_hand = route.whole and route.decodes_once and not self._crowded
        if not (
            at_hand and len(items) > 1 and route.works_alone(self.rows.count, len(items), held=True)
        ):
            return map(partial(work, self), items)
        alone = copy(self)
        alone.passes = passes.alone()
        alone.passes.progress = Progress(shown=False)  # Stages cannot overlap.
        with passes.stage("follow-ups", 0):
            return list(passes.executor.map(partial(work, alone), items))

    def encode(self, candidates: Sequence[Candidate]) -> list[Coded]:
        """Give these candidates as codes."""
        new = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.coded]
        route, count = self.passes.route, self.rows.count
        if route.decodes_once:
            size = route.decoded_at_once(count)
            size = max(1, min(size, -(-len(new) // route.budget.threads)))
            blocks = (encode(new[at : at + size], self.rows) for at in range(0, len(new), size))
            # Their footprint keeps the blocks that are read side by side within the budget.
            found = self.passes.gather(
                blocks, footprint=route.states / route.budget.threads**2, shared=()
            )
        else:
            from tramscan.binning.cells import footprint

            blocks = (encode([candidate], self.rows) for candidate in new)
            found = self.passes.gather(blocks, footprint=footprint(count))
        for block in found:
            for coded in block:
                self.coded[coded.candidate] = coded
                if coded.knots is not None and coded.size:
                    self.extremes[coded.candidate] = coded.knots[:: len(coded.knots) - 1]
        return [self.coded[candidate] for candidate in candidates]

    def waves(self, candidates: Sequence[Candidate]) -> Iterator[tuple[int, list[Coded]]]:
        """Give as many candidates at a time as the budget has room for, and where they start."""
        waves = -(-len(candidates) // self.passes.route.coded_at_once(self.rows.count))
        size = -(-len(candidates) // max(waves, 1))
        for first in range(0, len(candidates), size or 1):
            yield first, self.encode(candidates[first : first + size])
            self.release(candidates[first : first + size])

    def release(self, candidates: Sequence[Candidate]) -> None:
        """Let these candidates' codes go, unless all fit."""
        if self._crowded:
            for coded in filter(None, map(self.coded.get, candidates)):
                self.rows.held.pop(coded, None)
                if not self._keep_grids:
                    self.coded.pop(coded.candidate, None)
