"""Which family an outcome gets. A new one needs its line here."""

from tramscan.design.family import Family, Outcome
from tramscan.families.cumulative import CumulativeLogit, Ranks
from tramscan.families.hazard import Hazard
from tramscan.families.logit import Logit
from tramscan.families.rate import Rate
from tramscan.families.squares import Squares

_BY_EFFECT: dict[str, type[Family]] = {"hazard_ratio": Hazard, "ratio": Rate, "difference": Squares}


def takes_amounts(effect: str) -> bool:
    """Say whether a measure needs the size of the outcome's values, and not just their order."""
    return effect in _BY_EFFECT


def family_of(outcome: Outcome, *, classic: bool = False) -> type[Family]:
    """Give the family for an outcome; if `classic`, the one that tramdag would fit."""
    if outcome.effect in _BY_EFFECT:
        return _BY_EFFECT[outcome.effect]
    if outcome.column.levels is not None:
        return Logit if outcome.binary else CumulativeLogit
    if not classic:
        return Ranks
    from tramscan.families.bernstein import Bernstein  # Its kernel compiles only if it is used.

    return Bernstein
