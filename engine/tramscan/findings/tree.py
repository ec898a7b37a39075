"""Subgroup trees: scan, split on the strongest candidate, refit on each side, and go on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tramscan.errors import FitError
from tramscan.findings.analysis import Analysis, residualised
from tramscan.findings.effects import effects, treatment_spread, with_constant_effect
from tramscan.findings.ranking import Entry, Family, rank, tested
from tramscan.findings.tables import Row, label
from tramscan.fit.description import describe
from tramscan.fit.refit import refit
from tramscan.kernels.cells import HIGHEST_KEY
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Steps, checked
from tramscan.scan.groups import Scheme
from tramscan.scan.inputs import Candidate
from tramscan.scores.contrasts import ColumnScores
from tramscan.scores.design import Fitted
from tramscan.scores.features import Group, Product
from tramscan.storage.tables import Source

_NODES_AT_ONCE = 8


@dataclass(eq=False)
class _Node:
    number: int
    conditions: tuple[str, ...]
    fitted: Fitted
    rows: int = 0
    effects: list[Row] = field(default_factory=list)
    scores: list[ColumnScores] = field(default_factory=list)
    decision: Row = field(default_factory=dict)


def grow_tree(
    passes: Passes,
    analysis: Analysis,
    entries: Sequence[Entry],
    scheme: Scheme,
    max_depth: int,
    min_leaf: int | None,
) -> Iterator[Row]:
    """Give a row for each node and contrast. `entries` are the outcome's own scan.

    A tree always uses the calibrated scan, since a prognostic covariate must not split it.
    """
    assert analysis.fit is not None
    alpha, smallest = (
        analysis.question.alpha,
        min_leaf or max(100, analysis.description.rows // 100),
    )
    candidates = list(dict.fromkeys(entry.candidate for entry in entries))
    scheme = scheme if scheme.clusters else Scheme(0)
    root = _Node(1, (), with_constant_effect(analysis.fit.fitted))
    scanned = root.fitted is analysis.fit.fitted and not analysis.question.classic
    waiting, nodes = [root], []
    while waiting:
        batch, waiting = waiting[:_NODES_AT_ONCE], waiting[_NODES_AT_ONCE:]
        nodes += batch
        with passes.stage("tree", 6 * len(batch)):
            row_bytes = len(batch) * 16 * (root.fitted.design.width + max_depth)
            work = [_fit_node(node, analysis, max_depth, smallest) for node in batch]
            list(map(checked, passes.attempt(work, row_bytes=row_bytes)))
        splittable = [node for node in batch if node.scores]
        if batch[0] is root and scanned:
            scans: Sequence[Sequence[Entry]] = [entries] * len(splittable)
        else:
            families = [Family(analysis.name, node.scores) for node in splittable]
            found = rank(passes, families, candidates, scheme, alpha) if families else []
            scans = [checked(scan) for scan in found]
        for node, scan in zip(splittable, scans, strict=True):
            waiting += _split(
                passes.source, node, scan, alpha, smallest, clustered=bool(scheme.clusters)
            )
    for node in nodes:
        for column, effect in zip(analysis.columns, node.effects, strict=True):
            failure = None if effect["status"] == "ok" else effect["status"]
            yield {
                "outcome": analysis.name,
                "node": node.number,
                "parent": node.number // 2 or None,
                "depth": len(node.conditions),
                "condition": node.conditions[-1] if node.conditions else "all rows",
                "rule": " and ".join(
                    f"({c})" if c.endswith("or missing") and len(node.conditions) > 1 else c
                    for c in node.conditions
                )
                or "all rows",
                "leaf": "split_candidate" not in node.decision,
                "n": node.rows,
                "column": column,
                **effect,
                **node.decision,
                **({"status": failure} if failure else {}),
            }


def _fit_node(node: _Node, analysis: Analysis, max_depth: int, smallest: int) -> Steps[None]:
    assert analysis.fit is not None
    columns = analysis.columns
    description = yield from describe(node.fitted.design)
    node.rows = description.rows
    terms = {regressor.name for regressor in node.fitted.design.regressors}
    node.effects = [{"status": "no effect can be estimated"}] * len(columns)
    if not terms.issuperset(columns):
        return
    try:
        fit = yield from refit(node.fitted, description)
        spread = treatment_spread(analysis.fit.fitted, columns[0])
        (node.effects,) = yield from effects(fit, analysis.question, [columns], spread)
        node.fitted = fit.fitted
        if len(node.conditions) == max_depth:
            node.decision = {"status": "at the greatest depth"}
        elif node.rows < 2 * smallest:
            node.decision = {"status": "too few rows to split"}
        elif all("odds_ratio" in effect for effect in node.effects):
            node.scores = yield from residualised(fit.fitted, columns)
    except FitError:
        node.decision = {"status": "the refit failed"}


def _split(
    source: Source,
    node: _Node,
    scan: Sequence[Entry],
    alpha: float,
    smallest: int,
    *,
    clustered: bool,
) -> list[_Node]:
    """Split on the strongest significant candidate that leaves enough rows on both sides."""

    def adjusted(entry: Entry) -> float:
        # Holm's correction of a resampled p-value could never be small enough.
        return float(entry.extras["p_maxt"]) if clustered else entry.p_adjusted

    ranked = sorted(tested(scan), key=adjusted)
    if not ranked:
        statuses = {entry.test.status for entry in scan} - {"constant", "empty"}
        node.decision = {"status": min(statuses, default="no candidate varies")}
        return []
    node.decision = {"status": "no modifier", "p_adjusted": adjusted(ranked[0])}
    for entry in ranked:
        if adjusted(entry) >= alpha:
            break
        node.decision["status"] = "a leaf would be too small"
        find = _best_levels if entry.test.split is None else _best_threshold
        if (found := find(source, entry, smallest)) is None:
            continue
        keys, upper, rows_below, texts = found
        name = entry.candidate.name
        node.decision = {"status": "split", "split_candidate": name, "p_adjusted": adjusted(entry)}
        # Rows that lack the candidate go with the larger side.
        sides = np.append(upper, 2 * rows_below < entry.test.n)
        return [
            _child(
                node,
                side,
                Group(entry.candidate, keys, np.where(sides == side, 1.0, np.nan)),
                text + (" or missing" if entry.test.n_missing and sides[-1] == side else ""),
            )
            for side, text in enumerate(texts)
        ]
    return []


def _child(node: _Node, side: int, inside: Group, condition: str) -> _Node:
    design = node.fitted.design
    fitted = Fitted(
        replace(design, outcome=Product(design.outcome, inside)), node.fitted.parameters
    )
    return _Node(2 * node.number + side, (*node.conditions, condition), fitted)


Partition = tuple[np.ndarray, np.ndarray, int, list[str]]


def _best_threshold(source: Source, entry: Entry, smallest: int) -> Partition | None:
    test, candidate = entry.test, entry.candidate
    assert test.split is not None
    assert test.grid is not None
    points = [
        p for p in (test.split, *test.grid.points()) if smallest <= p.rows <= test.n - smallest
    ]
    if not points:
        return None
    best = max(points, key=lambda point: abs(point.height))
    texts = [
        f"{candidate.name} {sign} {label(source, candidate, best.key)}" for sign in ("<=", ">")
    ]
    if len(candidate.levels or ()) == 2:
        texts = [_membership(source, candidate, [key]) for key in test.grid.keys]
    return np.array([best.key, HIGHEST_KEY]), np.array([False, True]), best.rows, texts


def _best_levels(source: Source, entry: Entry, smallest: int) -> Partition | None:
    """Order the levels by their estimated effect, and cut where the two sides differ most."""
    grid = entry.test.grid
    assert grid is not None
    order = np.argsort(grid.scores / np.maximum(grid.ties, 1e-300), kind="stable")
    rows, share = np.cumsum(grid.counts[order]), grid.shares(grid.ties[order])
    allowed = np.flatnonzero((rows >= smallest) & (rows <= rows[-1] - smallest))
    if not allowed.size:
        return None
    gaps = np.abs(np.cumsum(grid.scores[order]) - share * grid.scores.sum())[allowed]
    cut = allowed[np.argmax(gaps / np.sqrt(np.maximum(share * (1 - share), 1e-300))[allowed])]
    upper = np.isin(np.arange(order.size), order[cut + 1 :])
    texts = [_membership(source, entry.candidate, grid.keys[upper == side]) for side in (0, 1)]
    return grid.keys, upper, int(rows[cut]), texts


def _membership(source: Source, candidate: Candidate, keys: Sequence[int] | np.ndarray) -> str:
    labels = [label(source, candidate, key) for key in keys]
    chosen = f"= {labels[0]}" if len(labels) == 1 else f"in {{{', '.join(labels)}}}"
    return f"{candidate.name} {chosen}"
