"""Regressors, and how a likelihood's kernel takes them: as columns, by segment or by level."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tramscan.kernels import tiles
from tramscan.kernels.memory import address_of
from tramscan.kernels.sparse import ENDS_AT_ONCE
from tramscan.passes.features import Column, Feature, Floats
from tramscan.storage.chunks import Chunk

Role = Literal["term", "chosen", "curve", "dose", "modifier"]
_MANY_LEVELS, _MANY_PIECES = 12, 4  # With more, sums by level beat a column for each.


@dataclass(frozen=True, eq=False, slots=True)
class Regressor:
    """`(clip(feature, low, high) - center) * scale`, or the indicator of one `level`; by `times`.

    A "term" or a "chosen" prognostic column has a coefficient in the model. The other roles belong
    to the scan's null model: a "curve" of a variable, that of a "dose", and a "modifier" of the
    treatment's effect.
    """

    name: str
    parent: str
    feature: Feature
    level: int = tiles.NUMBER
    center: float = 0.0
    scale: float = 1.0
    low: float = -math.inf
    high: float = math.inf
    role: Role = "term"
    times: Feature | None = None

    @property
    def reported(self) -> bool:
        """Whether it is part of the model that results describe."""
        return self.role in ("term", "chosen")


def _segments(pieces: Sequence[Regressor]) -> tuple[Floats, Floats]:
    """Give the segments on which all pieces are linear, and each piece's height and slope there."""
    low, high, center, scale = np.array([(r.low, r.high, r.center, r.scale) for r in pieces]).T
    knots = sorted({*low.tolist(), *high.tolist()} - {-math.inf, math.inf}) or [center[0]]
    ends = np.array([-math.inf, *knots, math.inf])[:, None]
    origins = np.maximum(ends[:-1], knots[0])
    slopes = ((low <= ends[:-1]) & (ends[1:] <= high)) * scale
    segments = np.zeros((len(origins) + ENDS_AT_ONCE, 3))
    segments[:, 0], steepest = math.inf, slopes.max(axis=1, keepdims=True)
    segments[: len(origins)] = np.hstack([ends[:-1], origins, steepest])
    basis = np.zeros((len(origins) + 1, 2, len(pieces)))
    basis[:-1, 0] = (origins.clip(low, high) - center) * scale
    basis[:-1, 1] = slopes / np.maximum(steepest, 5e-324)
    return segments, basis.reshape(-1, len(pieces))


class Layout:
    """The arguments that `tramscan.kernels.tiles` and `tramscan.kernels.sparse` describe.

    Unless it is `sparse`, every regressor is a column. Otherwise the kernel has `width`
    coefficients of its own, which are linear in the model's.
    """

    def __init__(
        self, sides: Sequence[Feature | None], regressors: Sequence[Regressor], *, sparse: bool
    ) -> None:
        found: dict[Feature, int] = {}

        def place(feature: Feature | None) -> int:
            return -1 if feature is None else found.setdefault(feature, len(found))

        self._sides = np.array(list(map(place, sides)))
        sources = [(place(r.feature), place(r.times)) for r in regressors]
        alike = defaultdict(list)
        for at, r in enumerate(regressors):
            if sparse and r.level != tiles.IS_MISSING:
                alike[r.level >= 0, *sources[at]].append(at)
        many = {
            key: own
            for key, own in sorted(alike.items())
            if len(own) > (_MANY_LEVELS if key[0] else _MANY_PIECES)
        }
        dense = sorted({*range(len(regressors))}.difference(*many.values()))
        columns = [regressors[at] for at in dense]
        self._sources = np.array([sources[at] for at in dense], np.int64).reshape(-1, 2)
        coding = [(r.level, r.low, r.high, r.center, r.scale) for r in columns]
        self._coding = np.array(coding, float).reshape(-1, 5)
        self.features, self.width, self._count = list(found), 1 + len(dense), 1 + len(regressors)
        # Each part: the kernel's coefficients, the model's, and the map between unless they match.
        self._parts: list[tuple[slice, Any, Floats | None]] = [
            (slice(self.width), [0, *(1 + at for at in dense)], None)
        ]
        factors, lookup, splines, ends = [], list[int](), [], np.empty((0, 3))
        for (by_level, *source), own in many.items():
            members, basis = [regressors[at] for at in own], None
            if by_level:
                column = members[0].feature
                assert isinstance(column, Column)
                factors.append((*source, len(lookup)))
                places = {r.level: self.width + at for at, r in enumerate(members)}
                lookup += [places.get(level, 0) for level in range(-1, len(column.levels or ()))]
            else:
                segments, basis = _segments(members)
                splines.append((*source, len(ends), len(basis) // 2, self.width))
                ends = np.vstack([ends, segments])
            first, self.width = self.width, self.width + len(own if basis is None else basis)
            run = own[-1] - own[0] < len(own)  # A slice copies far faster than a list of places.
            homes = slice(1 + own[0], 2 + own[-1]) if run else 1 + np.array(own)
            self._parts.append((slice(first, self.width), homes, basis))
        self._factors, self._lookup = (
            np.array(factors, np.int64).reshape(-1, 3),
            np.array(lookup, np.int64),
        )
        self._splines, self._ends = np.array(splines, np.int64).reshape(-1, 5), ends

    def to_kernel(self, forms: Floats) -> Floats:
        """Give linear forms in the kernel's coefficients. The model's come last in each row."""
        if len(self._parts) == 1 or not forms.size:
            return forms
        leading, own = forms[..., : -self._count], forms[..., -self._count :]
        parts = (
            own[..., places] if basis is None else own[..., places] @ basis.T
            for _, places, basis in self._parts
        )
        return np.ascontiguousarray(np.concatenate([leading, *parts], axis=-1))

    def from_kernel(self, sums: Floats) -> Floats:
        """Turn rows of sums for the kernel's coefficients into those for the model's."""
        if len(self._parts) == 1:
            return sums
        found = np.empty((*sums.shape[:-1], self._count))
        for own, places, basis in self._parts:
            found[..., places] = sums[..., own] if basis is None else sums[..., own] @ basis
        return found

    def arguments(self, chunk: Chunk, weight_scale: float) -> tuple[Any, ...]:
        """Give a kernel's first arguments. The chunk keeps the arrays at these addresses alive."""
        addresses = np.array([*(_address(one.values(chunk), chunk) for one in self.features), 0])
        factors, splines = self._factors.copy(), self._splines.copy()
        for terms in filter(len, (factors, splines)):
            terms[:, :2] = addresses[terms[:, :2]]
        dense = addresses[self._sides], weight_scale, addresses[self._sources], self._coding
        return chunk.rows, *dense, factors, self._lookup, splines, self._ends


def _address(values: Floats, chunk: Chunk) -> int:
    # Kernels trust the address, so anything else would read stray memory.
    if values.dtype != np.float64 or values.shape != (chunk.rows,) or not values.flags.c_contiguous:
        raise TypeError("a design's feature must give one contiguous float64 for each row")
    return address_of(values)
