"""Cuts the repeats into rounds and units of work, so that memory does not grow with them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tramscan.kernels.repeats import LANES
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Answer, checked
from tramscan.scan.draws import Draws, Target, integer_unit, repeat_statistics
from tramscan.scan.groups import Scheme, cluster_inflation, gather_pool
from tramscan.scan.inputs import Floats, Scores
from tramscan.scan.sweep import SCORE_ROW_BYTES

FIRST_ROUND = 1024  # Always these, since clustered repeats take their scale from them.
_UNIT_BYTES = 48 << 20
_ROUND_CELLS = 10**11  # A few seconds of work, which is all that a kill should cost.
# A unit's candidates share its draws and its blocks share their binning, so it needs enough of
# both; but no more than lets Ctrl-C through within a second.
_UNIT_BLOCKS, _UNIT_CANDIDATES = 8, 128


def rounds(
    passes: Passes, targets: Sequence[Target], scheme: Scheme
) -> Iterator[tuple[int, Floats]]:
    """Give each round's first repeat, and its statistics as targets by repeats."""
    budget, count = passes.budget, len(targets)
    first_bytes = 8 * count * min(scheme.repeats, FIRST_ROUND)
    budget.require(first_bytes, budget.held, f"the repeats of {count:,} tests")
    size = min(min(budget.held, _UNIT_BYTES) // 8, _ROUND_CELLS // passes.rows) // count
    size = max(size // FIRST_ROUND, 1) * FIRST_ROUND
    edges = [0, *range(FIRST_ROUND, scheme.repeats, size), scheme.repeats]

    room = min(_UNIT_BYTES, budget.states // (2 * budget.threads + 2))
    blocks = min(_UNIT_BLOCKS, -(-scheme.repeats // LANES))
    groups = list(_groups(passes, targets, scheme, room // blocks))
    widest = max(sum(targets[index].block_bytes for index in members) for _, members in groups)
    blocks = min(blocks, max(1, room // widest))
    wave = passes.wave_size(widest * blocks, "one block of repeats")
    resident, slots = passes.source.resident, passes.executor.slots
    wave = min(wave, 2 * slots if resident else 16)

    def take_round(spans: list[range]) -> list[Answer]:
        units = [(draws, members, span) for draws, members in groups for span in spans]
        work = (
            repeat_statistics(draws, [targets[index] for index in members], span)
            for draws, members, span in units
        )
        statistics = np.empty((count, (spans[-1].stop - spans[0].start) * LANES))
        found = passes.attempt(work, wave=wave, row_bytes=2 * SCORE_ROW_BYTES, apart=int(resident))
        for (_, members, span), result in zip(units, found, strict=True):
            at = (span.start - spans[0].start) * LANES
            statistics[members, at : at + len(span) * LANES] = checked(result)
        return [[statistics]]

    # Files are shared out by rows; a table in memory by units, of which there must be enough.
    parts = slots // len(groups) if resident else 1
    plans = {edge: _spans(*edge, blocks, parts) for edge in pairwise(edges)}
    with passes.stage("repeats", len(groups) * sum(map(len, plans.values()))):
        for (first, end), spans in plans.items():
            question, compute = (targets, scheme, first, end), partial(take_round, spans)
            (answer,) = passes.remembered(question, compute, len(groups) * len(spans))
            yield first, checked(answer)[0][:, : end - first]


def _spans(first: int, end: int, most: int, parts: int) -> list[range]:
    """Cut the blocks of some repeats into at least `parts` runs, where there are that many."""
    blocks = range(first // LANES, -(-end // LANES))
    step = min(most, -(-len(blocks) // max(parts, 1)))
    return [blocks[at : at + step] for at in range(0, len(blocks), step)]


def _groups(
    passes: Passes, targets: Sequence[Target], scheme: Scheme, room: int
) -> Iterator[tuple[Draws, list[int]]]:
    """Group the targets of each score so that one block of their sums fits in `room` bytes."""
    by_scores: dict[Scores, list[int]] = {}
    for index, target in enumerate(targets):
        by_scores.setdefault(target.scores, []).append(index)
    for scores, indexes in by_scores.items():
        draws = _draws(passes, scores, targets[indexes[0]].typical_score, scheme)
        members: list[int] = []
        filled = 0
        for index in indexes:
            filled += targets[index].block_bytes
            if members and (filled > room or len(members) == _UNIT_CANDIDATES):
                yield draws, members
                members, filled = [], targets[index].block_bytes
            members.append(index)
        yield draws, members


def _draws(passes: Passes, scores: Scores, typical_score: float, scheme: Scheme) -> Draws:
    unit = integer_unit(typical_score, passes.rows)
    if scheme.permute:
        gathering = gather_pool(scores, scheme.strata, typical_score if scores.classic else 1.0)
        return Draws(scores, scheme.seed, unit, passes.run(gathering, row_bytes=SCORE_ROW_BYTES))
    if scheme.clusters is None:
        return Draws(scores, scheme.seed, unit)
    inflation = passes.run(cluster_inflation(scores, scheme.clusters), row_bytes=SCORE_ROW_BYTES)
    return Draws(scores, scheme.seed, unit * inflation.max(), None, scheme.clusters, inflation)
