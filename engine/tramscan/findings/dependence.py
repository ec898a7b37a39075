"""How much of one survivor's evidence the others could take away, judged without a refit.

Terms take from a test at most their own deviate times their correlation with it. The bounds here
only spare refits whose outcome is beyond doubt, so each has a margin.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.findings.analysis import Analysis
from tramscan.findings.ranking import Ranking
from tramscan.kernels import readings as read
from tramscan.storage.chunks import Chunk

_SAMPLE_ROWS = 32_768
_MOST_CELLS = 1 << 16
_UNSEEN = 1.5  # Three readings can each miss a part of a modification.
_INDIRECT = 0.3


def _deviate(ranking: Ranking, row: int) -> float:
    return math.sqrt(-2.0 * ranking.log_p[row])


def _strength(ranking: Ranking, row: int) -> float:
    """Bound the deviate of a row's whole modification. A chi-square's includes its noise."""
    if ranking.readings[row, read.FREEDOM] > 0.0:
        return math.sqrt(ranking.readings[row, read.STAT])
    return _UNSEEN * _deviate(ranking, row)


def could_replace(ranking: Ranking, rival: int, leader: int) -> bool:
    """Say whether a rival has evidence enough to account for the leader's."""
    return _deviate(ranking, leader) < _strength(ranking, rival) + 6.0


def _association(first: Coded, second: Coded, sample: Chunk) -> float:
    """Estimate Pearson's phi, which no correlation between functions of the two exceeds."""
    shape = first.size + 1, second.size + 1
    if math.prod(shape) > _MOST_CELLS:
        return 1.0
    cells = first.values(sample).astype(np.intp) * shape[1] + second.values(sample)
    counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    rows, columns = counts.sum(axis=1), counts.sum(axis=0)
    freedom = (rows.size - 1) * (columns.size - 1)
    if not freedom or sample.rows - max(rows.max(), columns.max()) < 30:
        return 1.0  # The sample has too few carriers to tell.
    squared = np.sum(counts**2 / np.outer(rows, columns)) - 1.0 - freedom / sample.rows
    return math.sqrt(min(max(squared, 0.0), 1.0))


def beyond_explaining(
    analysis: Analysis, ranking: Ranking, rows: Sequence[int], leaders: int
) -> set[int]:
    """Give those of these rows that would survive the first `leaders` of them by far.

    Even an independent modifier moves an odds or a hazard ratio along a prognostic candidate, by a
    share of its own deviate that grows with its size.
    """
    assert analysis.null is not None
    cohort, found = analysis.setting.cohort, set()
    # One for two equal arms.
    spreads = 2.0 * np.sqrt(analysis.null.model.spreads) / analysis.family.unit

    @cache
    def association(*places: int) -> float:
        pair = cohort.encode([ranking.candidates[place] for place in places])
        sample = cohort.passes.run(cohort.rows.sample(pair, _SAMPLE_ROWS))
        return _association(pair[0], pair[1], sample)

    for row in rows:
        others = [
            one
            for one in rows[: leaders + 1]
            if ranking.candidate(one) is not ranking.candidate(row)
        ]
        indirect = [
            min(
                _INDIRECT,
                0.5 * ranking.readings[one, read.EFFECT_SD] * spreads[ranking.column_at[one]],
            )
            * _deviate(ranking, one)
            for one in others
        ]
        own = _deviate(ranking, row)
        spare = (
            own
            - max(math.sqrt(-2.0 * ranking.log_threshold) + 3.0, own / 5)
            - math.hypot(*indirect)
        )
        for other in others:
            if not spare > 0.0:
                break
            pair = sorted(ranking.candidate_at[[row, other]].tolist())
            spare -= association(*pair) * _strength(ranking, other)
        found |= {row} if spare > 0.0 else set()
    return found
