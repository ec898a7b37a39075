"""Subgroup trees: scan, split on the strongest candidate, refit on each side, and go on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tramscan.errors import FitError
from tramscan.findings.analysis import Analysis, residualised
from tramscan.findings.effects import effects, treatment_spread, with_constant_effect
from tramscan.findings.partitions import Side, best_sides
from tramscan.findings.ranking import Entry, Family, rank, tested
from tramscan.findings.tables import Row
from tramscan.fit.description import describe
from tramscan.fit.refit import refit
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Steps, checked
from tramscan.scan.groups import Scheme
from tramscan.scores.contrasts import ColumnScores
from tramscan.scores.design import Fitted
from tramscan.scores.features import Product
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

    def child(self, number: int, side: Side) -> "_Node":
        """Rows outside the child lose their outcome, and so count as incomplete."""
        design = self.fitted.design
        design = replace(design, outcome=Product(design.outcome, side.inside))
        conditions = (*self.conditions, side.condition)
        return _Node(2 * self.number + number, conditions, Fitted(design, self.fitted.parameters))

    def table_rows(self, analysis: Analysis) -> Iterator[Row]:
        conditions = self.conditions or ("all rows",)
        clauses = [f"({one})" if one.endswith(" or missing") else one for one in conditions]
        own = {
            "outcome": analysis.name,
            "node": self.number,
            "parent": self.number // 2 or None,
            "depth": len(self.conditions),
            "condition": conditions[-1],
            "rule": " and ".join(clauses if len(clauses) > 1 else conditions),
            "leaf": "split_candidate" not in self.decision,
            "n": self.rows,
        }
        for column, effect in zip(analysis.columns, self.effects, strict=True):
            failure = {} if effect["status"] == "ok" else {"status": effect["status"]}
            yield {**own, "column": column, **effect, **self.decision, **failure}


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
    alpha = analysis.question.alpha
    smallest = min_leaf or max(100, analysis.description.rows // 100)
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
        yield from node.table_rows(analysis)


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
        (node.effects,) = yield from effects(fit, analysis, [columns], spread)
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
        if sides := best_sides(source, entry, smallest):
            chosen = {"split_candidate": entry.candidate.name, "p_adjusted": adjusted(entry)}
            node.decision = {"status": "split", **chosen}
            return [node.child(number, side) for number, side in enumerate(sides)]
        node.decision["status"] = "a leaf would be too small"
    return []
