"""Exceptions that users can act on. The command line prints them and exits with 2."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any


class TramscanError(Exception):
    """Something the user can mend; the message names the cause and the remedy."""


class InputError(TramscanError, ValueError):
    """A job, table, model or setting that cannot be used as it is."""


class FitError(InputError):
    """The model has no usable maximum-likelihood fit on these rows."""


class UnknownNameError(TramscanError, KeyError):
    """A node, column or score column that does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the whole message


class OutcomesFailedError(TramscanError):
    """Some outcomes of a job failed. The others' `results` were published all the same."""

    def __init__(self, failed: Mapping[str, str], results: Any) -> None:
        super().__init__(failed, results)
        self.failed, self.results = failed, results

    def __str__(self) -> str:
        return "\n".join(f"Outcome {name!r} failed: {why}" for name, why in self.failed.items())


def suggest(name: str, known: Iterable[str]) -> str:
    """Give a sentence that names the nearest of `known`, or else lists the first of them."""
    names = list(known)
    folded = {other.casefold(): other for other in names}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"Choose from: {listing(names)}."


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote and join names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
