"""False flags and coverage for every measure of effect: `python -m bench.effects [WORDS]`.

In each cohort the effect is `EFFECT` in every row, on the scale that the job names.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from bench.cohorts import ADJUSTED, Cohort, Draw, named
from bench.rates import ANY, Case, Events, Pool, analyse, command, flagged

EFFECT = 0.4
COVERAGE = (0.93, 0.97)
COHORTS: dict[str, dict[str, Cohort]] = {"hazard_ratio": {}, "ratio": {}, "difference": {}}
ODDS: dict[str, Cohort] = {}
_hazards, _ratio, _difference = (partial(named, table) for table in COHORTS.values())


def _rate(d: Draw, confounding: float = 0.0) -> np.ndarray:
    d.t = d.coin(expit(confounding * (d.g - 1)))
    return np.exp(0.4 * d.a + 0.5 * d.g + EFFECT * d.t)


@_hazards("a rising hazard", power=3.0, **ADJUSTED)
@_hazards("a falling hazard", power=0.5, **ADJUSTED)
@_hazards("censoring by candidate", censoring=1.0, **ADJUSTED)
@_hazards("confounder", confounding=0.7)
@_hazards("prognostic candidate")
def _times(
    d: Draw, confounding: float = 0.0, censoring: float = 0.0, power: float = 1.0, **keys: object
) -> dict:
    time = d.rng.exponential(1 / _rate(d, confounding)) ** (1 / power)
    followed = d.rng.exponential(np.exp(censoring * d.g))
    return {"y": np.minimum(time, followed), "event": time < followed, **keys}


@_hazards("delayed entry, two baselines")
def _delayed(d: Draw) -> dict:
    """Those who live to enter have what is left of an exponential cumulative hazard."""
    entry, centre, power = d.rng.uniform(0, expit(d.g)), d.coin(0.5), np.array([0.7, 2.0])
    time = (entry ** power[centre] + d.rng.exponential(1 / _rate(d))) ** (1 / power[centre])
    ended = {"y": np.minimum(time, 1.5), "event": time < 1.5}
    return {**ended, "entry": entry, "baseline_by": centre, **ADJUSTED}


@_hazards("short spells on a scale of age")
def _spells(d: Draw) -> dict:
    """The hazard grows 150-fold over the ages, and follow-up lasts five weeks."""
    entry = d.rng.uniform(40, 90, d.rows)
    d.t = d.coin(expit((entry - 65) / 8))
    rate = 3 * np.exp(0.4 * d.a + 0.7 * d.g + EFFECT * d.t)
    time = 65 + 10 * np.log(np.exp((entry - 65) / 10) + d.rng.exponential(0.1 / rate))
    return {
        "y": np.minimum(time, entry + 0.1),
        "event": time < entry + 0.1,
        "entry": entry,
        **ADJUSTED,
    }


@_hazards("six visits")
def _visits(d: Draw) -> dict:
    time = d.rng.exponential(1 / _rate(d))
    return {"y": np.ceil(3 * time.clip(max=2)), "event": time < 2, **ADJUSTED}


@_hazards("the baseline's shape differs by candidate")
def _shapes(d: Draw) -> dict:
    time = d.rng.exponential(1 / _rate(d)) ** np.exp(-0.3 * d.g)
    return {"y": np.minimum(time, 2.0), "event": time < 2.0, **ADJUSTED}


def _paired(d: Draw, most: int) -> np.ndarray:
    """Match the rows into at most so many sets, which share `g`, and give each row's set."""
    sets = np.arange(d.rows) // 2 % most
    d.t, d.g = np.arange(d.rows) % 2, d.g[sets]
    return sets


@_hazards("matched pairs")
def _matched(d: Draw) -> dict:
    sets = _paired(d, 400)
    time = d.rng.exponential(np.exp(d.normal()[sets] - 0.4 * d.a - EFFECT * d.t))
    return {"y": np.minimum(time, 3.0), "event": time < 3.0, "baseline_by": sets}


@_ratio("overdispersed counts", dispersion=2.0, **ADJUSTED)
@_ratio("confounder", confounding=0.7)
@_ratio("prognostic candidate")
def _counts(d: Draw, confounding: float = 0.0, dispersion: float = 0.1, **keys: object) -> dict:
    years, frailty = d.rng.uniform(0.2, 2, d.rows), d.rng.gamma(1 / dispersion, dispersion, d.rows)
    y = d.rng.poisson(_rate(d, confounding) * years * frailty)
    return {"y": y, "exposure": years, "effect": "ratio", **keys}


@_ratio("risks")
def _risk_ratio(d: Draw) -> dict:
    d.a, d.g = d.rng.uniform(-1.5, 1.5, (2, d.rows))
    return {"y": d.coin(0.15 * _rate(d)), "effect": "ratio", **ADJUSTED}


@_difference("revenue", effect="difference")
@_ratio("revenue", effect="ratio")
def _revenue(d: Draw, effect: str) -> dict:
    """One in twenty buys, the amounts have a long tail, and 15% are treated."""
    d.t, usual = d.coin(0.15), np.exp(0.3 * d.g)
    mean = usual * np.exp(EFFECT * d.t) if effect == "ratio" else usual + EFFECT * d.t
    amount = d.rng.lognormal(-(1.2**2) / 2, 1.2, d.rows) * mean / 0.05
    return {"y": d.coin(0.05) * amount, "effect": effect, **ADJUSTED}


@_difference("confounder", confounding=0.7)
@_difference("prognostic candidate", confounding=0.0)
def _means(d: Draw, confounding: float) -> dict:
    d.t = d.coin(expit(confounding * (d.g - 1)))
    return {"y": d.latent(0.7 * d.g + 0.3 * d.g**2, EFFECT), "effect": "difference"}


@_difference("overdispersed counts")
def _count_difference(d: Draw) -> dict:
    mean = np.exp(0.4 * d.a + 0.5 * d.g) + EFFECT * d.t
    return {"y": d.rng.poisson(d.rng.gamma(0.5, 2 * mean)), "effect": "difference", **ADJUSTED}


@_difference("a crossover")
def _crossover(d: Draw) -> dict:
    sets = _paired(d, 400)
    y, d.a = 2 * d.normal()[sets] + EFFECT * d.t + d.noise, sets
    return {"y": y, "effect": "difference", "categorical": ["a"]}


@_difference("a correlate of a confounder with a threshold")
def _age_limit(d: Draw) -> dict:
    d.g, d.t = 0.7 * d.a + 0.7 * d.g, d.coin(expit(2.0 * (d.a > 0.4) - 1))
    return {"y": 2.0 * (d.a > 0.4) + EFFECT * d.t + d.noise, "effect": "difference"}


@_difference("risks")
def _risk_difference(d: Draw) -> dict:
    risk = 0.5 * expit(d.a + d.g - 1) + EFFECT * d.t
    return {"y": d.coin(risk), "effect": "difference", **ADJUSTED}


@named(ODDS, "80% zeros")
def _zeros(d: Draw) -> dict:
    latent = d.latent(effect=EFFECT)
    return {"y": (latent > 1.68) * np.exp(latent)}


@named(ODDS, "log-normal, log sd 2")
def _log_normal(d: Draw) -> dict:
    return {"y": np.exp(1.05 * d.latent(effect=EFFECT))}


@named(ODDS, "forty sites, some without events")
def _sites(d: Draw) -> dict:
    sizes = d.rng.lognormal(size=40)
    d.g = d.rng.choice(40, d.rows, p=sizes / sizes.sum()).astype(str)
    return {"y": d.latent(effect=EFFECT) > 2.6, **ADJUSTED}


def covered(row: pd.Series, measure: str, truth: float = EFFECT) -> bool:
    truth = truth if measure == "difference" else np.exp(truth)
    return row[f"{measure}_low"] <= truth <= row[f"{measure}_high"]


def one_run(measure: str, name: str, rows: int, rng: Generator) -> Events:
    frame, keys = (COHORTS | {"odds_ratio": ODDS})[measure][name](rows, rng)
    results = analyse(frame, **keys)
    effect = results.coefficients[results.coefficients.term.str.match(r"t($|\[)")].iloc[0]
    covers, warns = covered(effect, measure), effect.status != "ok"
    found = {"covers": covers, "status warns": warns, "covers, or status warns": covers or warns}
    return {"flags": flagged(results.scan), **found}


def measure_cases(measure: str) -> Iterator[Case | Pool]:
    def case(size: str, name: str, rows: int, runs: int, targets: dict) -> Case:
        return Case(
            f"{measure} {size}: {name}", partial(one_run, measure, name, rows), runs, targets
        )

    for name in COHORTS[measure]:
        targets = {"flags": (0.02, 0.07)}
        if name == "revenue":
            targets |= {"covers": ANY, "status warns": ANY, "covers, or status warns": (0.93, 1)}
        # Where the model leaves a term out, its coefficient is another quantity than `EFFECT`.
        elif not any(word in name for word in ("confounder", "prognostic candidate", "shape")):
            targets["covers"] = ANY if name == "six visits" else COVERAGE  # That is Efron's.
        rows = ("800", 800) if name in ("matched pairs", "a crossover") else ("5k", 5_000)
        yield case(rows[0], name, rows[1], 2_000, targets)
    large = [case("200k", name, 200_000, 100, {"flags": ANY}) for name in COHORTS[measure]]
    yield Pool(f"{measure} 200k, pooled", large, {"flags": (-np.inf, 0.07)})
    if "revenue" in COHORTS[measure]:
        yield case("200k coverage", "revenue", 200_000, 1_000, {"covers": COVERAGE})


def logarithms(rng: Generator) -> Events:
    frame, keys = ODDS["log-normal, log sd 2"](5_000, rng)
    raw, logged = (analyse(frame.assign(y=y), **keys) for y in (frame.y, np.log(frame.y)))
    numbers = [[*one.coefficients.estimate, *one.scan.p_value] for one in (raw, logged)]
    return {"the same results": np.allclose(*numbers, rtol=1e-6)}


def confounded_subgroups(rng: Generator) -> Events:
    """The treatment does nothing, and its confounder is steeper in one group."""
    d = Draw(20_000, rng)
    t, g = d.coin(expit(d.a)), d.coin(0.5)
    frame = pd.DataFrame({"y": d.a * (0.5 + 0.6 * g) + d.noise, "t": t, "a": d.a, "g": g})
    groups = analyse(frame, candidates="g", subgroups=True, alpha=0.9999, **ADJUSTED).subgroups
    return {"covers": np.mean([covered(row, "odds_ratio", 0.0) for _, row in groups.iterrows()])}


CASES = [
    *(case for measure in COHORTS for case in measure_cases(measure)),
    *(
        Case(
            f"odds_ratio 5k: {name}",
            partial(one_run, "odds_ratio", name, 5_000),
            2_000,
            {"covers": COVERAGE},
        )
        for name in ODDS
    ),
    Case("odds_ratio: y and log y", logarithms, 20, {"the same results": (1, 1)}),
    Case("odds_ratio: confounded subgroups", confounded_subgroups, 500, {"covers": COVERAGE}),
]

if __name__ == "__main__":
    command(CASES)()
