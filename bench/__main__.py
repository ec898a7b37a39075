"""tramscan beside its peers, warm and on seeded data: `python -m bench [WORDS]`."""

import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
from tramdag import CS, LS, SI, VC, CausalFlowDAG, ContinuousNode, OrdinalNode

import tramscan
from bench.measure import command_cost, duration, fastest, job_cost
from bench.table import Table
from tramscan.jobs.simulation import simulate_rows, write_simulation

ROWS = 1_000_000
COVARIATES = [f"x{number}" for number in range(1, 6)]


class Ratio(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    least: float = 0.0
    goal: float = 0.0


def cohort(rows: int, candidates: int, kind: str = "continuous") -> pd.DataFrame:
    return simulate_rows(np.random.default_rng(0), rows, candidates, kind).to_pandas()


def flow_of(terms: list) -> CausalFlowDAG:
    """The covariates get the cheapest nodes there are, since tramdag must fit them too."""
    spec = {name: ContinuousNode(SI(transform="affine")) for name in COVARIATES}
    return CausalFlowDAG({**spec, "t": OrdinalNode(2), "y": ContinuousNode(terms)}, seed=0)


@cache
def linear_fit() -> tuple[CausalFlowDAG, float]:
    flow = flow_of([LS(name) for name in ["t", *COVARIATES]])
    return flow, fastest(partial(flow.fit_classical, cohort(20_000, 5)), 1).seconds


def fit(data: pd.DataFrame, covariates: list[str] = COVARIATES) -> tramscan.Model:
    return tramscan.fit_classical(data, "y", t="t", covariates=covariates)


def agree(ours: object, theirs: object, within: float) -> None:
    np.testing.assert_allclose(
        np.asarray(ours, float), np.asarray(theirs, float), atol=within, rtol=within
    )


def fits() -> Iterator[Ratio]:
    flow, theirs = linear_fit()
    ours, model = fastest(partial(fit, cohort(20_000, 5)), 20)
    slopes = [
        [t.weights[0] for t in m.node("y").terms[1:]] for m in (model, tramscan.from_torch(flow))
    ]
    agree(*slopes, 5e-3)
    yield Ratio("fit, 20,000 rows x 5", ours, "tramdag", theirs, 100, 500)


def awkward(data: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    shapes = [
        lambda x: np.exp(2 * x),
        lambda x: x / rng.normal(size=x.size),
        lambda x: np.round(x * rng.choice([0.5, 3, 100])),
        np.sort,
        lambda x: rng.choice([-5.0, 0.0, 1e3, 1e6], x.size) + 1e-3 * x,
    ]
    changed = {name: shapes[i % 5](data[name].to_numpy()) for i, name in enumerate(names)}
    return pd.DataFrame({**dict(data.items()), **changed})


def scans() -> Iterator[Ratio]:
    flow, _ = linear_fit()
    data = cohort(ROWS, 105)
    names, model = list(data.columns[7:]), fit(data)
    for shape, least, goal in (("normal", 40, 100), ("awkward", 25, 60)):
        data = awkward(data, names) if shape == "awkward" else data
        options = {"t": "t", "candidates": names}
        theirs, table = fastest(partial(flow.effect_modifier_scan, data, "y", **options), 1)
        scan = partial(tramscan.effect_modifier_scan, data=data, node="y", **options)
        agree(scan(flow, method="classic").stat[table.index], table.stat, 2e-3)
        for method in ("calibrated", "classic"):
            ours = fastest(partial(scan, model, method=method)).seconds
            yield Ratio(f"scan, 1M x 100 {shape}, {method}", ours, "tramdag", theirs, least, goal)


def scores() -> Iterator[Ratio]:
    data = cohort(ROWS, 5)
    flexible = flow_of([CS("x1"), VC("x2", "x3", t="t"), LS("x4"), LS("x5")])
    flexible.fit(data[:2000], epochs=2, seed=0)
    for name, flow, least, goal in (
        ("linear", linear_fit()[0], 25, 60),
        ("CS and VC", flexible, 4, 8),
    ):
        theirs, expected = fastest(partial(flow.scores, data, "y"), 2)
        ours, found = fastest(partial(tramscan.node_scores, tramscan.from_torch(flow), data, "y"))
        agree(found, expected, 1e-3)
        yield Ratio(f"scores, 1M rows, {name}", ours, "tramdag", theirs, least, goal)


def repeats() -> Iterator[Ratio]:
    data = cohort(ROWS, 50)
    names, model = list(data.columns[2:]), fit(data)
    options = {"t": "t", "candidates": names}
    theirs = fastest(partial(linear_fit()[0].effect_modifier_scan, data, "y", **options), 1).seconds
    psi = tramscan.node_scores(model, data, "y")["t"].to_numpy()
    orders, rng = [np.argsort(data[name].to_numpy()) for name in names], np.random.default_rng(0)

    def numpy_repeat() -> list[float]:
        flipped = psi * rng.choice([-1.0, 1.0], ROWS)
        return [np.abs(np.cumsum(flipped[order])).max() for order in orders]

    looped = fastest(numpy_repeat, 3).seconds
    scan = partial(tramscan.effect_modifier_scan, node="y", **options)
    for scheme, least, goal in (("signflip", 2000, 4000), ("permutation", 1000, 0)):
        ours, table = fastest(partial(scan, model, data, repeats=1000, scheme=scheme), 2)
        agree(table.p_resampled, table.p_value, 0.12)
        yield Ratio(f"a {scheme} of 1,000, 1M x 50", ours / 1000, "tramdag", theirs, least, goal)
        yield Ratio(f"a {scheme} of 1,000, 1M x 50", ours / 1000, "NumPy, sorted", looped)
    small = data[:2000]
    theirs = fastest(partial(linear_fit()[0].effect_modifier_scan, small, "y", **options)).seconds
    ours = fastest(partial(scan, fit(small), small, repeats=100_000), 2).seconds
    yield Ratio("100,000 signflips, 2,000 x 50", ours, "tramdag", theirs * 100_000)


def logistic() -> Iterator[Ratio]:
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression

    data = cohort(10 * ROWS, 20, "binary")
    ours, model = fastest(partial(fit, data, list(data.columns[2:])), 3)
    matrix, y = data.iloc[:, 1:].to_numpy(np.float64), data["y"].to_numpy(np.float64)
    peers = {
        "glum": GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-7),
        "scikit-learn lbfgs": LogisticRegression(C=np.inf, tol=1e-7),
        "scikit-learn Newton": LogisticRegression(C=np.inf, tol=1e-7, solver="newton-cholesky"),
    }
    times = {}
    for name, peer in peers.items():
        times[name] = fastest(partial(peer.fit, matrix, y), 2).seconds
        agree([term.weights[0] for term in model.node("y").terms], peer.coef_.ravel(), 1e-5)
    best = min(times, key=times.__getitem__)
    yield Ratio("binary fit, 10M x 20", ours, best, times[best], 2, 4)


def startup() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        job = write_simulation(Path(folder), 2_000, 15, "continuous", 0)
        cache_folder = {"NUMBA_CACHE_DIR": f"{folder}/cache"}
        first = job_cost(job, env=cache_folder)
        ours = job_cost(job, "report=false", runs=5, env=cache_folder)
        reported = job_cost(job, runs=5, env=cache_folder)
        theirs = command_cost([sys.executable, "-c", "import tramdag"], 5)
    yield Ratio(
        f"whole run, 2,000 rows ({ours.peak_megabytes:.0f} MB)",
        ours.seconds,
        "import tramdag",
        theirs.seconds,
        1,
    )
    yield Ratio("what the report adds", reported.seconds - ours.seconds, "the limit", 2, 1)
    yield Ratio(
        f"first run, compiling ({first.peak_megabytes:.0f} MB)", first.seconds, "the limit", 30, 1
    )


@click.command()
@click.argument("words", nargs=-1)
def main(words: tuple[str, ...]) -> None:
    """Run the benchmarks named by WORDS (startup fits scans scores repeats logistic), or all."""
    headings = ["work", "tramscan", "peer", "peer's time", "ratio", "at least", "goal"]
    table = Table(headings, [36, 8, 19, 11, 8, 8, 5])
    for benchmark in (startup, fits, scans, scores, repeats, logistic):
        for row in benchmark() if not words or benchmark.__name__ in words else ():
            ratio = row.theirs / row.ours
            times = duration(row.ours), row.peer, duration(row.theirs)
            shown = f"{ratio:,.0f}x" if ratio > 20 else f"{ratio:.1f}x"
            table.add(
                [row.work, *times, shown, row.least or "", row.goal or ""], ratio >= row.least
            )
    table.finish()


if __name__ == "__main__":
    main()
