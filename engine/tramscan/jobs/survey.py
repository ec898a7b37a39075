"""A first look at a table: which columns can be scanned, and which are safe to adjust for."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tramscan.errors import InputError
from tramscan.storage.chunks import Chunk
from tramscan.storage.columns import column_kind, distinct, sorted_levels
from tramscan.storage.sources import Source

SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 10_000_000
SAMPLE_PIECES = 16
MOST_COEFFICIENTS = 20
MOST_LEVELS = 10
ROWS_PER_COEFFICIENT = 10
KEPT_SHARE = 0.95  # of the rows, once those that lack a covariate are dropped
NEW_VARIANCE = 0.02  # A column with less of its own is all but a function of the others.

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|mrn)$|^id[\W_]|^(pat|patient|subj|usubj|subject|record)id$)|[a-z]I[dD]$"
)
Values = NDArray[np.float64]


@dataclass
class Survey:
    """The columns by role; `left_out` lists those that are not even candidates, by reason."""

    covariates: list[str] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Role:
    """The outcome or the treatment, with its levels if it is not taken as a number."""

    name: str
    levels: tuple[str, ...] | None


def levels_present(source: Source, name: str, most: int) -> tuple[str, ...] | None:
    """Give the values of a whole column in order, or None if there are more than `most`."""
    labels: set[str] = set()
    for piece in source.pieces:
        for chunk in piece.read([name], SAMPLE_ROWS):
            labels.update(distinct(chunk, name))
            if len(labels) > most:
                sorted_levels(name, labels, source.type(name))  # names a stray word among numbers
                return None
    if declared := source.declared_levels(name):
        return tuple(level for level in declared if level in labels)
    return sorted_levels(name, labels, source.type(name))


def survey(source: Source, outcome: Role, treatment: Role) -> Survey:
    """Sort the other columns into roles, judged on a sample from across the table."""
    found = Survey()
    names = []
    for name in dict.fromkeys(source.names):
        if name and name not in (outcome.name, treatment.name):
            if _is_readable(source, name):
                names.append(name)
            else:
                found.left_out.setdefault("a type or name that cannot be used", []).append(name)
    sample = _sample(source, [outcome.name, treatment.name, *names])
    model = _Model(sample, outcome, treatment)
    for name in names:
        try:
            values, levels = _values(source, sample, name)
        except InputError:
            reason: str | None = "numbers or dates mixed with text"
        else:
            whole = sample.rows == source.rows
            reason = _why_not_scanned(name, column_kind(source.type(name)), values, whole)
        if reason:
            found.left_out.setdefault(reason, []).append(name)
            continue
        found.candidates.append(name)
        if model.admits(values, levels):
            found.covariates.append(name)
    return found


def _is_readable(source: Source, name: str) -> bool:
    try:
        return column_kind(source.type(name)) != "unsupported" and "\0" not in name
    except InputError:
        return False


def _sample(source: Source, names: list[str]) -> Chunk:
    wanted = min(SAMPLE_ROWS, max(SAMPLE_CELLS // len(names), 100))
    pieces = [piece for piece in source.pieces if piece.rows]
    each = wanted
    if source.rows > wanted:
        pieces = pieces[:: -(-len(pieces) // SAMPLE_PIECES)]
        each = wanted // len(pieces)
    chunks = []
    for piece in pieces:
        for chunk in piece.read(names, each):
            chunks.append(chunk)
            if chunk.start + chunk.rows >= piece.start + each:
                break
    columns = {name: pa.concat_arrays([chunk.arrow(name) for chunk in chunks]) for name in names}
    return Chunk(0, sum(chunk.rows for chunk in chunks), columns)


def _values(source: Source, sample: Chunk, name: str) -> tuple[Values, tuple[str, ...] | None]:
    """Give a column as numbers, with its levels if the model would give each a coefficient."""
    levels = source.declared_levels(name)
    if levels is None and column_kind(source.type(name)) == "text":
        levels = sorted_levels(name, distinct(sample, name), source.type(name))
    return sample.numbers(name, levels), levels


def _why_not_scanned(name: str, kind: str, values: Values, whole: bool) -> str | None:
    present = values[~np.isnan(values)]
    different = len(np.unique(present))
    if different < 2:
        return "constant or empty" if whole else None
    if kind == "text" and different > max(MOST_LEVELS, len(present) / 2):
        return "identifiers or free text"
    counts_up = (
        kind == "integer"
        and different == len(values) > 20
        and (np.ptp(present) < 2 * different or bool(np.all(np.diff(present) > 0)))
    )
    if counts_up or (_IDENTIFIER.search(name) and different > len(present) / 20 > 1):
        return "identifiers or free text"
    return None


class _Model:
    """A growing set of covariates that keeps most rows and leaves the fit well defined."""

    def __init__(self, sample: Chunk, outcome: Role, treatment: Role) -> None:
        self.outcome = sample.numbers(outcome.name, outcome.levels)
        self.ordinal = outcome.levels is not None
        arms = sample.numbers(treatment.name, treatment.levels)
        self.kept = np.isfinite(self.outcome) & np.isfinite(arms)
        self.fewest_rows = KEPT_SHARE * self.kept.sum()
        self.groups = [
            values for values, role in ((self.outcome, outcome), (arms, treatment)) if role.levels
        ]
        self.regressors = _regressors(arms, treatment.levels)[:MOST_COEFFICIENTS]
        informative = self.kept.sum()
        if self.ordinal and informative:
            informative -= np.unique_counts(self.outcome[self.kept]).counts.max()
        self.room = min(MOST_COEFFICIENTS, informative // ROWS_PER_COEFFICIENT - 1)

    def admits(self, values: Values, levels: tuple[str, ...] | None) -> bool:
        """Add a column if it is safe, and say whether it was."""
        kept = self.kept & ~np.isnan(values)
        width = 1 if levels is None else len(levels) - 1
        if not 0 < width <= min(self.room, MOST_LEVELS - 1) or kept.sum() < self.fewest_rows:
            return False
        if np.isinf(values).any() or any(
            len(np.unique(group[kept])) < len(np.unique(group[self.kept])) for group in self.groups
        ):
            return False
        contrasts = [values] if levels is None else [values == k for k in range(len(levels))]
        if self.ordinal and any(_separates(x[kept], self.outcome[kept]) for x in contrasts):
            return False
        regressors = self.regressors + _regressors(values, levels)
        if not _independent(np.column_stack([*regressors, self.outcome])[kept]):
            return False
        self.kept, self.regressors, self.room = kept, regressors, self.room - width
        return True


def _regressors(values: Values, levels: tuple[str, ...] | None) -> list[Values]:
    return [values] if levels is None else [(values == k) * 1.0 for k in range(1, len(levels))]


def _separates(column: Values, outcome: Values) -> bool:
    """Say whether a column tells the outcome's lowest or highest level from the rest."""
    for extreme in (outcome == outcome.min(), outcome == outcome.max()):
        inside, outside = column[extreme], column[~extreme]
        if inside.max() <= outside.min() or outside.max() <= inside.min():
            return True
    return False


def _independent(matrix: Values) -> bool:
    """Say whether each column has variance of its own, beyond the columns before it."""
    with np.errstate(all="ignore"):
        correlations = np.corrcoef(matrix, rowvar=False)
    try:
        return bool(np.all(np.diag(np.linalg.cholesky(correlations)) ** 2 > NEW_VARIANCE))
    except np.linalg.LinAlgError:
        return False
