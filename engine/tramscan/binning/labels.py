"""Cuts and bins in words. A value or a level of fewer than ten rows is never spelled."""

import math
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tramscan.binning.candidates import Candidate, Coded, keys_of
from tramscan.errors import InputError
from tramscan.limits import FEWEST_ROWS
from tramscan.passes.features import Integers
from tramscan.storage import arrays
from tramscan.storage.columns import UNSIGNED_SHIFT, format_ordering

OTHER_LEVELS = "(other levels)"
_TIME_UNITS = ("Y", "M", "D", "h", "m", "s", "ms", "us", "ns")


def value_label(candidate: Candidate, key: int) -> str:
    """Spell the value that a key stands for: a number, a date or a level."""
    value = candidate.ordering(np.array([key])).item()
    return (
        format_ordering(value, candidate.type)
        if candidate.levels is None
        else candidate.levels[int(value)]
    )


def cut_label(candidate: Candidate, key: int, above: int, tied: int) -> str | None:
    """Give the roundest value that parts `key`, held by `tied` rows, from the next key `above`."""
    if candidate.levels is not None or key == above:
        return value_label(candidate, key) if tied >= FEWEST_ROWS else None
    return _roundest(candidate.type, candidate.exact, key, above, tied >= FEWEST_ROWS)


def cut_labels(coded: Coded) -> list[str | None]:
    """Give `cut_label` for each bin."""
    assert coded.grid is not None
    return [
        cut_label(coded.candidate, key, above, tied) for key, above, tied, _ in coded.grid.tolist()
    ]


def range_label(below: str | None, up_to: str | None) -> str:
    """Name the values above one cut and up to another; None is no cut."""
    return (
        f"<= {up_to}" if below is None else f"> {below}" if up_to is None else f"{below} to {up_to}"
    )


def keys_of_cuts(candidate: Candidate, cuts: tuple[str, ...]) -> Integers:
    """Give the highest key at or below each cut that a user wrote."""
    kind = candidate.type
    try:
        if candidate.levels is not None:
            return keys_of(np.array([candidate.levels.index(cut) for cut in cuts], np.float64))
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            moments = [np.datetime64(cut.removesuffix("Z")) for cut in cuts]
            return np.array(moments, f"datetime64[{arrays.time_unit(kind)}]").astype(np.int64)
        numbers = list(map(Fraction, cuts))  # Exact, and never NaN.
    except (ValueError, ZeroDivisionError):
        raise InputError(
            f"prespecified: the cuts of {candidate.name!r} must be values of that column, such as "
            "numbers, or dates written as 2024-01-31."
        ) from None
    if not candidate.exact:
        precision = np.float32 if kind == pa.float32() else np.float64
        return keys_of(np.array(numbers, precision).astype(np.float64))
    ticks = arrays.ticks_per_day(kind) if pa.types.is_temporal(kind) else 1
    shift = UNSIGNED_SHIFT * pa.types.is_uint64(kind)
    return np.array([math.floor(number * ticks) - shift for number in numbers], np.int64)


@lru_cache(maxsize=1 << 15)
def _roundest(kind: pa.DataType, exact: bool, key: int, above: int, common: bool) -> str:
    low, high = (key, above) if exact else (_number(key), _number(above))
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        between = _moment_between(kind, key, above)
    elif pa.types.is_temporal(kind):
        between = format_ordering((key + above) // 2, kind)
    else:
        shift = UNSIGNED_SHIFT if pa.types.is_uint64(kind) else 0
        between = _number_between(low + shift, high + shift, narrow=kind == pa.float32())
    if not common:
        return between
    own = format_ordering(low, kind)
    return own if _digits(own) <= _digits(between) or pa.types.is_boolean(kind) else between


def _number(key: int) -> float:
    return math.copysign(np.int64(abs(key)).view(np.float64), key)


def _digits(text: str) -> int:
    return len("".join(filter(str.isdigit, text.partition("e")[0])).strip("0"))


def _number_between(low: float, high: float, *, narrow: bool) -> str:
    """Give the number with the fewest digits strictly between two."""
    if math.isinf(low) or math.isinf(high):
        reach = 2.0 * min(abs(low), abs(high), 1e300) + 2.0
        low, high = max(low, -reach), min(high, reach)
    if narrow:  # Neither may read as the cut, as 0.1 would for the float32 nearest to it.
        with np.errstate(over="ignore"):
            nearest = [float(str(np.float32(end))) for end in (low, high)]
        low, high = max(low, nearest[0]), min(high, nearest[1])
    if isinstance(low, int) and high - low == 1:  # Past 2**52, no float is halfway.
        return f"{low}.5" if low >= 0 else f"-{-high}.5"
    middle = (low + high) // 2 if isinstance(low, int) else low / 2 + high / 2
    middle = middle if middle < high else low  # No float lies between two adjacent ones.
    best, digits = middle, 1 - math.floor(math.log10(min(max(high - low, 5e-324), 1e308)))
    while best and low < (rounded := round(middle, digits)) < high:
        best, digits = rounded, digits - 1
    return repr(best + 0).removesuffix(".0").replace("-0", "0", best == 0)


def _moment_between(kind: pa.DataType, key: int, above: int) -> str:
    unit: Any = arrays.time_unit(kind)  # NumPy's stubs take only literal units.
    low, high = np.datetime64(key, unit), np.datetime64(above, unit)
    middle = np.datetime64((key + above + 1) // 2, unit)
    for coarse in _TIME_UNITS[: _TIME_UNITS.index(unit) + 1]:
        floor = middle.astype(f"datetime64[{coarse}]")
        for moment in (floor, floor + 1):
            if low < moment.astype(low.dtype) < high:
                return format_ordering(moment.astype(low.dtype).astype(np.int64), kind)
    return format_ordering(key, kind) + "T12:00" * pa.types.is_date(kind)
