"""All scores along all candidates, in waves that fit the memory budget."""

from collections.abc import Iterator, Sequence

from tramscan.errors import TramscanError
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Steps, checked, each, over_rows, together
from tramscan.scan.binning import SORTED_ROWS, bin_count, lay_out
from tramscan.scan.cells import Refinement
from tramscan.scan.inputs import Candidate, HeldScores, Scores
from tramscan.scan.records import Test
from tramscan.scan.statistics import scan_cells

SCORE_ROW_BYTES = 128  # What one score column derives from a row.
_APART = 4
_SMALL_PIECE = 50_000


def sweep(
    passes: Passes, scores: Sequence[Scores], candidates: Sequence[Candidate], *, deciles: bool
) -> Iterator[list[Test | TramscanError]]:
    """Give, for each candidate in turn, the test of each score."""
    row_bytes = SCORE_ROW_BYTES * len(scores)
    held_bytes = passes.rows * sum(4 * one.width for one in scores)
    if passes.executor.local and held_bytes <= passes.budget.held and len(candidates) > 1:
        held = [HeldScores(one, passes.rows) for one in scores]
        passes.run(together(*map(over_rows, held)), row_bytes=row_bytes)
        for one in held:
            one.columns = ()
        scores, row_bytes = held, 0
    shared = list(dict.fromkeys(name for one in scores for name in one.columns))
    for own, group in passes.column_groups([candidate.name for candidate in candidates], shared):
        yield from _waves(own, scores, candidates[group], row_bytes, deciles=deciles)
        del own  # Or two groups would be in memory at once.


def _waves(
    passes: Passes,
    scores: Sequence[Scores],
    candidates: Sequence[Candidate],
    row_bytes: int,
    *,
    deciles: bool,
) -> Iterator[list[Test | TramscanError]]:
    cell_bytes = sum(8 * (one.width + 2) for one in scores)
    most_levels = max(len(candidate.levels or ()) for candidate in candidates)
    cells = max(bin_count(passes.rows), 3 * most_levels, min(passes.rows, SORTED_ROWS))
    wave = passes.wave_size(2 * cells * cell_bytes, "the bins of one candidate")
    apart = 0
    if not row_bytes:  # The scores are held, so candidates have nothing to share but their files.
        small = (
            len(passes.source.pieces) * _SMALL_PIECE > passes.rows and not passes.source.resident
        )
        apart = 0 if small else max(1, _APART // len(scores))
    wave = min(wave, apart * passes.budget.threads or wave)
    wave = -(-len(candidates) // -(-len(candidates) // wave))  # Waves of equal size.
    extent = passes.extent(passes.budget.states // (2 * wave * cell_bytes))

    def scan_candidate(candidate: Candidate) -> Steps[list[Test | TramscanError]]:
        binning = yield from lay_out(candidate, extent, len(candidate.levels or ()))
        scans = [
            scan_cells(Refinement(binning, one, extent), candidate, one, deciles=deciles)
            for one in scores
        ]
        return (yield from each(scans))

    scans = map(scan_candidate, candidates)
    return map(checked, passes.attempt(scans, wave=wave, row_bytes=row_bytes, apart=apart))
