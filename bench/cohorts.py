"""Simulated cohorts, for error rates and power.

    frame, keys = NULL["confounder"](5_000, numpy.random.default_rng(0))
    tramscan.find_modifiers(frame, **keys)

Each has an outcome `y`, a treatment `t`, a covariate `a` and the candidate `g`. In `NULL`, which is
`ORDINARY` and `FURTHER`, the odds ratio does not change along `g`. In `MODIFIED` it does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

Cohort = Callable[[int, np.random.Generator], tuple[pd.DataFrame, dict[str, Any]]]
Recipe = Callable[["Draw"], dict[str, Any]]
ADJUSTED = {"covariates": ["a", "g"]}


@dataclass
class Draw:
    """A randomised trial before its outcome: `a` and `g` are normal, and `noise` is logistic."""

    rows: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.a, self.g, self.t = self.normal(), self.normal(), self.coin(0.5)
        self.noise = self.rng.logistic(size=self.rows)

    def normal(self) -> np.ndarray:
        return self.rng.normal(size=self.rows)

    def coin(self, chance: float | np.ndarray) -> np.ndarray:
        return (self.rng.random(self.rows) < chance) * 1

    def latent(self, own: float | np.ndarray = 0.0, effect: float = 0.5) -> np.ndarray:
        """Give a continuous outcome with a constant odds ratio; `own` is the candidate's part."""
        return 0.5 * self.a + own + effect * self.t + self.noise


def cohort(recipe: Recipe, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, dict]:
    """A recipe may change the draw, and gives `y` with any other columns and job keys.

    An array under a job key, such as `weights`, becomes a column that the key names.
    """
    draw = Draw(rows, rng)
    given = recipe(draw)
    columns = {"y": given.pop("y") * 1, "t": draw.t, "a": draw.a, "g": draw.g}
    columns |= {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
    keys = {"outcome": "y", "treatment": "t", "covariates": ["a"], "candidates": ["g"]}
    keys |= {key: key if key in columns else value for key, value in given.items()}
    return pd.DataFrame(columns), keys


def named(table: dict[str, Cohort], name: str, **arguments: Any) -> Callable[[Any], Any]:
    """Enter a recipe in a table of cohorts."""

    def enter(recipe: Any) -> Any:
        table[name] = partial(cohort, partial(recipe, **arguments))
        return recipe

    return enter


def _texts(codes: np.ndarray) -> np.ndarray:
    return np.array([f"level {code}" for code in range(codes.max() + 1)], object)[codes]


ORDINARY: dict[str, Cohort] = {}
_ordinary = partial(named, ORDINARY)


@_ordinary("plain")
def _plain(d: Draw) -> dict:
    return {"y": d.latent(0.5 * d.a)}


@_ordinary("long-tailed outcome", floor=-np.inf)
@_ordinary("zeros in the outcome", floor=1.5)
def _amounts(d: Draw, floor: float) -> dict:
    latent = d.latent(0.7 * d.g, 0.4)
    return {"y": (latent > floor) * np.exp(latent), **ADJUSTED}


@_ordinary("spread differs by candidate")
def _spread_by_candidate(d: Draw) -> dict:
    d.g = d.coin(0.5)
    return {"y": (1 + 2 * d.g) * d.normal(), **ADJUSTED}


@_ordinary("spread differs by arm")
def _spread_by_arm(d: Draw) -> dict:
    d.t = d.coin(0.15)
    return {"y": d.a + (1 + 1.5 * d.t) * d.normal()}


@_ordinary("prognostic, skewed, normal noise")
def _normal_noise(d: Draw) -> dict:
    """The difference is constant, so the odds ratio varies enough to show in millions of rows."""
    d.g, d.noise = d.rng.exponential(size=d.rows), d.normal()
    return {"y": d.latent(0.5 * d.a + d.g)}


@_ordinary("prognostic, curved", curved=True)
@_ordinary("prognostic, binary", curved=False)
def _prognostic(d: Draw, curved: bool) -> dict:
    return {"y": d.latent(0.5 * d.g**2) > 2.5, **ADJUSTED} if curved else {"y": d.latent(d.g) > 2.5}


@_ordinary("confounder, binary", binary=True)
@_ordinary("confounder", binary=False)
def _confounder(d: Draw, binary: bool) -> dict:
    d.t = d.coin(expit(0.7 * d.g - 1))
    latent = d.latent(0.5 * d.g)
    return {"y": latent > 2 if binary else latent}


@_ordinary("curved confounder")
def _curved_confounder(d: Draw) -> dict:
    bend = 0.3 * d.g**2
    d.t = d.coin(expit(0.7 * d.g + bend - 1))
    return {"y": d.latent(0.5 * d.g + bend) > 2, **ADJUSTED}


@_ordinary("prognostic rare carriers", slope=1.1)
@_ordinary("rare carriers", slope=0.0)
def _rare_carriers(d: Draw, slope: float) -> dict:
    d.g, d.t = d.rng.binomial(2, 0.015, d.rows), d.coin(0.1)
    return {"y": d.latent(slope * d.g - 0.1 * d.a, 0.4) > 3.8}


@_ordinary("rare arm")
def _rare_arm(d: Draw) -> dict:
    d.t = d.coin(0.05)
    return {"y": d.latent(effect=0.4) > 3.3}


@_ordinary("long-tailed levels")
def _long_tailed_levels(d: Draw) -> dict:
    d.g = _texts(d.rng.zipf(1.5, d.rows).clip(max=60))
    return {"y": d.latent(effect=0.2) > 4}


@_ordinary("allocation and spread differ")
def _allocation_and_spread(d: Draw) -> dict:
    d.g = d.coin(0.2)
    d.t = d.coin(0.5 - 0.4 * d.g)
    return {"y": (1 + d.t) * d.normal()}


@_ordinary("small sites")
def _small_sites(d: Draw) -> dict:
    d.g = _texts(d.rng.integers(min(d.rows // 20, 500), size=d.rows))
    return {"y": d.latent(0.5 * d.a)}


@_ordinary("only buyers spend more")
def _buyers(d: Draw) -> dict:
    return {"y": d.coin(expit(d.g - 1)) * d.rng.lognormal(0.5 * d.t), **ADJUSTED}


@_ordinary("concave dose")
def _concave_dose(d: Draw) -> dict:
    d.t = d.rng.lognormal(0.4 * d.g, 0.5)
    return {"y": d.a + np.log(d.t) + d.noise}


@_ordinary("another confounder is curved")
def _another_confounder(d: Draw) -> dict:
    d.g, d.t = 0.6 * d.a + 0.8 * d.g, d.coin(expit(d.a - 1))
    return {"y": d.latent(0.3 * d.a**2), **ADJUSTED}


SHAPES = {
    "line": lambda g: g,
    "step at the median": lambda g: g > 0,
    "hinge": lambda g: g.clip(min=0),
    "top tenth": lambda g: g > 1.28,
    "top twentieth": lambda g: g > 1.645,
    "U": lambda g: g**2,
}
EFFECT_SD = 0.26


def _modified(d: Draw, shape: str) -> dict:
    change = SHAPES[shape](d.g)
    effect = 0.3 + EFFECT_SD * (change - change.mean()) / change.std()
    return {"y": d.latent(0.3 * d.g, effect), **ADJUSTED}


MODIFIED: dict[str, Cohort] = {s: partial(cohort, partial(_modified, shape=s)) for s in SHAPES}

FURTHER: dict[str, Cohort] = {}
_further = partial(named, FURTHER)


@_further("piled-up candidate")
def _piled_up(d: Draw) -> dict:
    d.g = (d.g > 1) * d.rng.lognormal(0, 2, d.rows)
    return {"y": d.latent(0.8 * (d.g > 0) + 0.4 * np.log1p(d.g)) > 1.5}


@_further("Cauchy confounder")
def _cauchy(d: Draw) -> dict:
    d.g = d.rng.standard_cauchy(d.rows)
    d.t = d.coin(expit(0.7 * np.arctan(d.g)))
    return {"y": d.latent(np.arctan(d.g)), **ADJUSTED}


@_further("wavy confounder", form=lambda g: 0.6 * np.sin(3 * g))
@_further("confounder with a threshold", form=lambda g: 1.2 * (g > 0.7))
def _odd_confounder(d: Draw, form: Callable) -> dict:
    d.t = d.coin(expit(form(d.g) - 0.5))
    return {"y": d.latent(form(d.g)) > 1}


@_further("poor overlap")
def _poor_overlap(d: Draw) -> dict:
    d.t = d.coin(expit(3 * d.g))
    return {"y": d.latent(d.g), **ADJUSTED}


@_further("a confounder's slope varies")
def _varying_slope(d: Draw) -> dict:
    d.t = d.coin(expit(0.7 * d.a))
    return {"y": d.latent(0.3 * d.g + 0.2 * d.a * d.g), **ADJUSTED}


@_further("a confounder acts through its square")
def _squared_confounder(d: Draw) -> dict:
    d.t = d.coin(expit(0.6 * d.a**2 - 0.6))
    return {"y": d.latent(0.3 * d.a**2 * d.g), "effect": "difference"}


@_further("strong effect")
def _strong_effect(d: Draw) -> dict:
    return {"y": d.latent(1.5 * d.g, 3.0) > 2}


@_further("spread differs by candidate, with an effect")
def _spread_and_effect(d: Draw) -> dict:
    return {"y": d.latent(effect=1.0) * np.exp(0.25 * d.g)}


@_further("the grades' cutpoints differ by candidate")
def _own_cutpoints(d: Draw) -> dict:
    d.g = d.coin(0.4)
    grades = np.digitize(d.latent(effect=0.7) * (1 + 0.6 * d.g), [-2.5, -0.8, 0.8, 2.5])
    return {"y": grades, "kind": "ordinal", **ADJUSTED}


@_further("floor and ceiling")
def _clipped(d: Draw) -> dict:
    return {"y": np.round(10 * d.latent(d.g, 1.0)).clip(-10, 20), "kind": "continuous"}


@_further("ratings, mostly the highest")
def _ratings(d: Draw) -> dict:
    return {"y": np.digitize(d.latent(0.8 * d.g), [-4, -3.5, -2.8, -2]), "kind": "ordinal"}


@_further("missing by outcome", by_arm=False)
@_further("missing by arm", by_arm=True)
def _missing(d: Draw, by_arm: bool) -> dict:
    y = d.latent(0.7 * d.g) > 1
    d.g = np.where(d.coin(0.1 + 0.5 * (d.t if by_arm else y)), np.nan, d.g)
    return {"y": y}


@_further("sites with one arm", shares=[0.0, 0.5, 0.5, 1.0])
@_further("confounding sites", shares=[0.15, 0.3, 0.5, 0.8])
def _sites(d: Draw, shares: list[float]) -> dict:
    site = d.rng.integers(24, size=d.rows)
    d.g, d.t = _texts(site), d.coin(np.take(shares, site % 4))
    return {"y": d.latent(0.4 * (site % 4) + d.rng.normal(0, 0.4, 24)[site]) > 1.5}


@_further("rare carriers, seldom treated")
def _untreated_carriers(d: Draw) -> dict:
    d.g = d.coin(0.04)
    d.t = d.coin(0.5 - 0.45 * d.g)
    return {"y": d.latent(0.5 * d.g) > 3}


@_further("a rollout over seasons")
def _rollout(d: Draw) -> dict:
    d.g = np.sort(d.rng.integers(730, size=d.rows))
    d.t = d.coin(np.take([0.05, 0.2, 0.5], d.g // 250))
    return {"y": d.latent(0.5 * np.cos(d.g * 2 * np.pi / 365))}


@_further("weights by candidate")
def _weights_by_candidate(d: Draw) -> dict:
    return {"y": d.latent(0.7 * d.g) > 1, "weights": np.where(d.g > 0.5, 6.0, 1.0)}


@_further("weights with a long tail")
def _long_weights(d: Draw) -> dict:
    return {"y": d.latent(0.5 * d.g), "weights": d.rng.lognormal(0.4 * d.t, 1), **ADJUSTED}


@_further("weights by outcome")
def _case_control(d: Draw) -> dict:
    """Sampling a tenth of the controls multiplies the odds by ten."""
    case = d.latent(0.5 * d.g) > 3.3 - np.log(10)
    return {"y": case, "weights": np.where(case, 1.0, 10.0), **ADJUSTED}


@_further("rare controls that weigh fifty")
def _heavy_controls(d: Draw) -> dict:
    """Controls are the smaller part of the sample, and next to absent where the risk is high."""
    case = d.latent(0.7 * d.g) > 3.8 - np.log(50)
    return {"y": case, "weights": np.where(case, 1.0, 50.0), **ADJUSTED}


@_further("clusters of uneven size, both arms", randomised=False)
@_further("clusters, randomised", randomised=True)
def _clusters(d: Draw, randomised: bool) -> dict:
    """Each arm of a cluster shares a shock; a copula keeps the noise logistic."""
    count = max(d.rows // 50, 50)
    sizes = d.rng.lognormal(0, 0.1 if randomised else 0.8, count)
    cluster = d.rng.choice(count, d.rows, p=sizes / sizes.sum())
    d.g = 0.9 * d.rng.normal(size=count)[cluster] + 0.4 * d.g
    d.t = cluster % 2 if randomised else d.t
    shock = d.rng.normal(size=(count, 2))[cluster, d.t]
    d.noise = logit(ndtr(0.4 * shock + np.sqrt(0.84) * d.normal()))
    seed = {"seed": int(d.rng.integers(2**32))}
    return {"y": d.latent(0.4 * d.g), "cluster": cluster, "resampling": seed, **ADJUSTED}


@_further("three arms, one rare", cuts=[0.0, 2.7])
@_further("three arms", cuts=[-0.7, 0.7])
def _three_arms(d: Draw, cuts: list[float]) -> dict:
    arm = np.digitize(d.rng.logistic(0.5 * d.g), cuts)
    d.t = np.take([0.0, 1.5, -0.6], arm)
    y, d.t = d.latent(0.6 * d.g) > 0.5, _texts(arm)
    return {"y": y, "levels": {"t": ["level 0", "level 1", "level 2"]}}


@_further("randomised dose")
def _randomised_dose(d: Draw) -> dict:
    d.t = d.rng.uniform(0, 3, d.rows)
    return {"y": d.latent(d.g) > 2}


@_further("dose that saturates, half zeros")
def _saturating_dose(d: Draw) -> dict:
    d.t = d.coin(expit(d.g)) * d.rng.lognormal(0.3 * d.g, 1)
    return {"y": 0.5 * d.a + 0.5 * d.g + d.t / (0.5 + d.t) + d.noise, **ADJUSTED}


NULL = ORDINARY | FURTHER
# With rare events or a dose, the scan may flag well under its level.
CAUTIOUS = {
    name for name in NULL if any(word in name for word in ("rare", "dose", "tailed levels"))
}
