"""Numbers and users' text, spelled for a reader."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
NO_VALUE = "\N{EN DASH}"
_LONG_DECIMAL = re.compile(r"(?:^|(?<=<= )|(?<=> ))-?\d+\.\d{5,}(?:e[-+]?\d+)?(?= |$)")


def clip(text: object, most: int = 120) -> str:
    """Shorten text in the middle, where similar names differ least, and escape the unprintable."""
    shown = str(text)
    if len(shown) > most:
        tail = most // 3
        shown = f"{shown[: most - tail - 1]}…{shown[-tail:]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)


def condition(text: str, digits: int = 5) -> str:
    """Round the long decimals of a split or a rule, and typeset its comparisons."""
    rounded = _LONG_DECIMAL.sub(lambda match: number(float(match[0]), digits), text)
    return re.sub(r"(?:^|(?<= ))<=(?= )", "≤", rounded)


def number(value: float | None, digits: int = 3) -> str:
    """Give `digits` significant digits, and whole numbers in full."""
    if value is None:
        return NO_VALUE
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}" if value else "0"


def count(value: int | None, noun: str = "") -> str:
    """Group a count's thousands, and add its noun in the singular or plural."""
    if value is None:
        return NO_VALUE
    return f"{value:,} {noun}{'' if value == 1 else 's'}" if noun else f"{value:,}"


def p_value(value: float | None) -> str:
    """Spell a p-value; one that underflowed is never shown as zero."""
    if value is None:
        return NO_VALUE
    if value < 1e-300:
        return "< 1e-300"
    return f"{value:.1e}" if value < 0.001 else f"{value:.3f}"


def p_clause(value: float | None) -> str:
    """Spell a p-value for a sentence: "p = 0.012"."""
    text = p_value(value)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def has_interval(row: Row) -> bool:
    """Say whether a row's odds ratio and its interval can be drawn on a logarithmic axis."""
    values = (row[key] for key in ("odds_ratio", "odds_ratio_low", "odds_ratio_high"))
    return all(value is not None and 0 < value < math.inf for value in values)


def effect(row: Row) -> str:
    """Spell a row's odds ratio with its interval, or else say why it has none."""
    if row["odds_ratio"] is None:
        return "no estimate" if row["status"] in (None, "ok") else f"no estimate: {row['status']}"
    if not has_interval(row):
        return number(row["odds_ratio"])
    low, high = row["odds_ratio_low"], row["odds_ratio_high"]
    digits = next((digits for digits in (3, 4, 5) if high / low > 1 + 10 ** (1.5 - digits)), 6)
    ratio, low, high = (number(value, digits) for value in (row["odds_ratio"], low, high))
    return f"{ratio} ({low} to {high})"


def vc_term(modifiers: Sequence[str], treatment: str) -> str:
    """Write tramdag's varying-coefficient term, with every name as a Python literal."""
    return f"VC({', '.join([*map(repr, modifiers), f't={treatment!r}'])})"
