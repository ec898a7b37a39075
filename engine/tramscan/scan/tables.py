"""A block of candidates' tables under one null model, and their readings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.binning.groupings import Grouping
from tramscan.fit.uncertainty import CLUSTER_GROUPS, cluster_groups
from tramscan.kernels import readings as read
from tramscan.kernels.blocks import read_tables
from tramscan.kernels.grids import MOST_BINS
from tramscan.kernels.likelihood import tally
from tramscan.kernels.memory import address_of, aligned_zeros
from tramscan.kernels.tables import HISTOGRAM, LANES, MOMENTS, RESERVED, WW, N, W, add_tables
from tramscan.kernels.tiles import ROW_FORMS, ROW_SCORE
from tramscan.limits import FEWEST_CLUSTERS
from tramscan.passes.features import Feature, Floats, Integers
from tramscan.passes.steps import State, Steps, Summing, over_rows, together
from tramscan.scan.tests import Profile
from tramscan.scan.treatment import Contrast
from tramscan.storage.chunks import Chunk

ROW_BYTES = 96  # What a null model derives from a row.
_CLUSTERS_PER_BIN = 8
_NO_CLUSTERS, _NO_MAPS = np.empty((2, 0, 0)), np.empty((0, 3, 0))


class ScoreSource(Protocol):
    """All that a table knows of a model."""

    scales: Floats  # A typical `r z` of each contrast.
    inputs: list[Feature]
    weighted: bool
    robust: bool
    dose: bool
    fitted_by_cluster: int  # Coefficients that may have been spent on differences between clusters.

    @property
    def contrasts(self) -> Sequence[Contrast]:
        """The contrasts, each of which gets a table."""

    @property
    def clusters(self) -> Grouping | None:
        """The groups within which rows are dependent."""

    def terms(self, chunk: Chunk) -> Floats:
        """Give rows of `r`, `w`, `o`, the weight, and each contrast's `z`."""


class Block:
    """Candidates whose tables lie side by side, each with a last bin for its missing values."""

    def __init__(self, coded: Sequence[Coded]) -> None:
        self.coded, sizes = coded, np.array([one.size for one in coded], np.int64)
        self.firsts, self.bins = (
            RESERVED + np.cumsum(sizes + 1) - (sizes + 1),
            RESERVED + int((sizes + 1).sum()),
        )
        self.layout = np.column_stack(
            [self.firsts, sizes, [one.candidate.ordered for one in coded]]
        )

    def addresses(self, chunk: Chunk) -> Integers:
        """Give the rows that kernels take. The chunk keeps the codes alive."""

        def compute() -> Integers:
            codes = [one.values(chunk) for one in self.coded]
            return np.column_stack(
                [list(map(address_of, codes)), [own.itemsize > 1 for own in codes], self.firsts]
            )

        return chunk.derived(self, compute)


def blocks_of(coded: Sequence[Coded], source: ScoreSource, room: int, parts: int) -> list[Block]:
    """Cut candidates into about `parts` blocks, or more to keep each within `room` bytes."""
    per_bin = sum(
        64 * contrast.count * (1 + source.weighted) + 160 for contrast in source.contrasts
    )
    by_cluster = (
        16 * min(source.clusters.count, CLUSTER_GROUPS) * len(source.contrasts)
        if source.clusters
        else 0
    )
    sizes = np.array([one.size + 1 for one in coded])
    needs = np.cumsum(per_bin * sizes + by_cluster * np.minimum(sizes, MOST_BINS))
    count = max(-(-int(needs[-1]) // room), -(-len(coded) // 256), parts)
    homes = np.flatnonzero(np.diff((needs - 1) * count // needs[-1], prepend=-1)).tolist()
    return [
        Block(coded[first:end]) for first, end in zip(homes, [*homes[1:], len(coded)], strict=True)
    ]


class _Tables(Summing):
    def __init__(self, source: ScoreSource, block: Block) -> None:
        self.source, self.block = source, block
        self.inputs = [
            *source.inputs,
            *(contrast.classes for contrast in source.contrasts),
            *block.coded,
        ]

    def create(self) -> State:
        sets, bins = 1 + self.source.weighted, self.block.bins
        return [aligned_zeros(sets, one.count, bins, LANES) for one in self.source.contrasts]

    def append(self, state: State, chunk: Chunk) -> None:
        terms, codes = self.source.terms(chunk), self.block.addresses(chunk)
        for place, contrast in enumerate(self.source.contrasts):
            classes, scale = contrast.classes.values(chunk), self.source.scales[place]
            add_tables(terms, terms[ROW_FORMS + place], classes, scale, codes, state[place])


class _ClusterSums(Summing):
    """One candidate's sums by cluster and group: of `r (z - m)`, then of `r`."""

    def __init__(self, source: ScoreSource, contrast: int, coded: Coded, codes: Floats) -> None:
        assert source.clusters is not None
        self.source, self.contrast, self.coded, self.clusters = (
            source,
            contrast,
            coded,
            source.clusters,
        )
        self.inputs = [*source.inputs, source.clusters, coded]
        self.centers, self.groups = (
            codes[:, read.CENTER].copy(),
            codes[:, [read.GROUP, read.OWN_GROUP]].T + 1.0,
        )
        self.shape = 2, min(source.clusters.count, CLUSTER_GROUPS), int(self.groups.max()) + 1

    def create(self) -> State:
        return [np.zeros(self.shape)]

    def append(self, state: State, chunk: Chunk) -> None:
        terms, codes = self.source.terms(chunk), self.coded.values(chunk).astype(np.intp)
        groups = chunk.derived(
            (self.clusters, "groups"), lambda: cluster_groups(self.clusters.values(chunk))
        )
        centered = terms[ROW_SCORE] * (terms[ROW_FORMS + self.contrast] - self.centers.take(codes))
        for sums, homes, values in zip(
            state[0], self.groups, (centered, terms[ROW_SCORE]), strict=True
        ):
            tally(homes.take(codes) + groups * self.shape[2], values, sums.reshape(-1))


@dataclass
class Read:
    """One contrast's tables of a block, with what `tramscan.kernels.readings` makes of them."""

    block: Block
    sums: Floats
    readings: Floats
    groups: Floats
    codes: Floats
    maps: Floats
    covariances: dict[int, Floats] = field(default_factory=dict)
    inflation: float = 1.0

    def rows_of(self, place: int) -> slice:
        """Give a candidate's rows of `codes`, the last being that of its missing values."""
        first, size, _ = self.block.layout[place].tolist()
        return slice(first, first + size + 1)

    def groups_of(self, place: int) -> Floats:
        """Give a tested candidate's rows of `groups`."""
        first = self.block.firsts[place]
        return self.groups[first : first + int(self.readings[place, read.GROUPS])]

    def code_rows(self, place: int) -> Floats:
        """Count a candidate's rows by code."""
        return self.sums[0, :, self.rows_of(place), N].sum(axis=0)

    def effective_rows(self, bins: Floats) -> float:
        """Give the rows of equal weight that some bins' sums are worth."""
        weighted, squares = (
            self.sums[-1, :, :HISTOGRAM, W].sum(),
            self.sums[0, :, MOMENTS, WW].sum(),
        )
        return max(bins[:, W].sum() * weighted / squares, 1e-300)

    def profile(self, place: int) -> Profile:
        """Copy out what is known of one candidate."""
        group_of = self.codes[self.rows_of(place), read.GROUP].astype(np.int64)
        own = (
            self.readings[place].copy(),
            self.groups_of(place).copy(),
            group_of,
            self.code_rows(place),
        )
        return Profile(self.block.coded[place], *own, self.covariances.get(place))


def tabulate(source: ScoreSource, block: Block) -> Steps[State]:
    """Take the pass that fills each contrast's tables."""
    return (yield from over_rows(_Tables(source, block)))


def read_block(
    source: ScoreSource, block: Block, most_bins: int, draws: int = read.OWN_SCORES
) -> Steps[list[Read]]:
    """Give each contrast's readings: of the scores, or the maps that read repeats' `draws`."""
    if source.clusters:  # A bin within one cluster would have one arm, where clusters are treated.
        most_bins = min(
            most_bins, MOST_BINS - 1, max(source.clusters.count // _CLUSTERS_PER_BIN, 2)
        )
    count, found = len(block.coded), []
    settings = source.dose, source.robust, most_bins, draws
    for sums in (yield from tabulate(source, block)):
        outputs = (
            np.full((count, read.READINGS), np.nan),
            np.zeros((block.bins, read.GROUP_COLUMNS)),
        )
        codes = np.tile([-1.0, -1.0, 0.0], (block.bins, 1))
        maps = _NO_MAPS if draws == read.OWN_SCORES else np.zeros((count, 3, read.MAP_POINTS))
        read_tables(sums, block.layout, *settings, _NO_CLUSTERS, *outputs, codes, maps)
        found.append(Read(block, sums, *outputs, codes, maps))
    if source.clusters:
        work = (
            _by_cluster(source, at, own, place, settings)
            for at, own in enumerate(found)
            for place in range(count)
        )
        yield from together(*work)
    return found


def _by_cluster(
    source: ScoreSource,
    contrast: int,
    found: Read,
    place: int,
    settings: tuple[bool, bool, int, int],
) -> Steps[None]:
    """Read one candidate again, with the variances of its clusters' sums."""
    row, own = found.readings[place : place + 1], slice(place, place + 1)
    if not row[0, read.OWN_GROUPS] > 1:
        return
    reduction = _ClusterSums(
        source, contrast, found.block.coded[place], found.codes[found.rows_of(place)]
    )
    (sums,) = yield from over_rows(reduction)
    sums = sums[:, sums.any(axis=(0, 2)), 1:]
    count, tested = np.count_nonzero(sums[0].any(axis=1)), row[0, read.STATUS] == read.OK
    row[:] = np.nan
    found.inflation = math.sqrt(
        sums.shape[1] / max(sums.shape[1] - source.fitted_by_cluster, sums.shape[1] / 2)
    )
    sums = np.ascontiguousarray(sums * found.inflation)
    outputs = row, found.groups, found.codes, found.maps[own]
    read_tables(found.sums, found.block.layout[own], *settings, sums, *outputs)
    if sums.shape[1] < FEWEST_CLUSTERS:
        row[0, read.LOG_MISFIT] = np.nan
    if tested and count < FEWEST_CLUSTERS:
        row[0, read.STATUS] = read.FEW_CLUSTERS
    elif tested:
        scores = sums[0, :, : int(row[0, read.GROUPS])]
        found.covariances[place] = scores.T @ scores
