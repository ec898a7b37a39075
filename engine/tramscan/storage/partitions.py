"""Hive partition keys as columns."""

import re
from collections.abc import Sequence

import pyarrow as pa

from tramscan.storage import arrays
from tramscan.storage.locations import DataFile

# Only spellings that a writer gives to these types: "01" and "1.10" are text.
_SPELLINGS = (
    (pa.int64(), re.compile(r"0|-?[1-9][0-9]{0,17}")),
    (pa.float64(), re.compile(r"-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]*[1-9]))?")),
    (pa.bool_(), re.compile(r"true|false")),
    (pa.date32(), re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")),
)


def partition_values(files: Sequence[DataFile]) -> list[dict[str, pa.Array]]:
    """Give each file's keys as arrays of one value, with one type per key."""
    texts: dict[str, set[str]] = {}
    for file in files:
        for key, text in file.partitions:
            texts.setdefault(key, set()).update([] if text is None else [text])
    values = {key: _typed(sorted(found)) for key, found in texts.items()}
    return [{key: values[key][text] for key, text in file.partitions} for file in files]


def _typed(texts: list[str]) -> dict[str | None, pa.Array]:
    kind = pa.string()
    for candidate, spelling in _SPELLINGS:
        if all(map(spelling.fullmatch, texts)):
            try:
                if len(arrays.from_texts(texts).cast(candidate).unique()) == len(texts):
                    kind = candidate
            except pa.ArrowInvalid:  # Shaped like a date, but not one.
                pass
            break
    return {None: pa.nulls(1, kind)} | {
        text: arrays.from_texts([text]).cast(kind) for text in texts
    }
