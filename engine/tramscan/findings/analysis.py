"""One outcome, from its columns or its given model to a statistic that is ready to scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.cohort import Cohort
from tramscan.binning.groupings import Grouping, find_groups
from tramscan.design.design import Design, Fitted
from tramscan.design.family import Family, Outcome
from tramscan.design.features import totals
from tramscan.design.regressors import Regressor
from tramscan.errors import FitError, InputError
from tramscan.families.choice import family_of
from tramscan.families.nodes import ScoredNode, fitted_node, scored_node
from tramscan.fit.census import Complete, Range
from tramscan.fit.classical import (
    convergence_of,
    fit_design,
    linear_regressors,
    require_arms,
    without_effects,
)
from tramscan.fit.matched import level_sizes, require_large_levels
from tramscan.fit.newton import Fit
from tramscan.fit.uncertainty import matrices_for
from tramscan.fit.widening import refit_family, rescaled, widening
from tramscan.limits import FEWEST_CLUSTERS
from tramscan.model.parameters import Model, Node, Variable
from tramscan.model.parts import OWN_KINDS
from tramscan.model.structure import is_plain, scanned_columns
from tramscan.passes.features import Column, Floats
from tramscan.passes.steps import Steps
from tramscan.scan.additions import Null, build_null
from tramscan.scan.null import NullModel, Scanned
from tramscan.scan.treatment import Treatment, treatment_of

_SMALL_SET = 12  # In a set of this many rows, its own parameter takes 8% of their variance.


@dataclass(frozen=True)
class Question:
    """What is asked of every outcome.

    `covariates` are to be fitted, unless there is a `model`. A `calibrated` null model is needed by
    that scan and by what follows up any scan; `errors` says whether coefficients are reported.
    """

    treatment: Column
    covariates: Sequence[Column] = ()
    model: Model | None = None
    variables: Mapping[str, Candidate] = field(default_factory=dict)
    weight: Column | None = None
    column: str | None = None
    classic: bool = False
    calibrated: bool = True
    errors: bool = True
    alpha: float = 0.05
    correction: str = "holm"


@dataclass(frozen=True, eq=False)
class Setting:
    """The rows that some outcomes share, which `rule` keeps of the `rows_read`."""

    cohort: Cohort
    rule: Complete
    rows_read: int
    ranges: dict[Column, Range]
    weight_scale: float = 1.0
    clusters: Grouping | None = None
    strata: Grouping | None = None
    treatments: dict[Column, Treatment] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Analysis:
    """`model` has the outcome's node, as it was given or fitted here.

    `fit` is the optimum whose coefficients are reported. `working` is that in the calibrated scan's
    family, from which the `null` model and the subgroups start. Under the classic scan either may
    be lacking.
    """

    question: Question
    setting: Setting
    outcome: Outcome
    model: Model
    fitted_here: bool
    fit: Fit | None
    working: Fit | None = None
    null: Null | None = None

    @property
    def name(self) -> str:
        """The outcome's name."""
        return self.outcome.name

    @property
    def node(self) -> Node:
        """The outcome's node."""
        return self.model.node(self.name)

    @cached_property
    def given(self) -> ScoredNode:
        """The node with its parameters as they are stored."""
        return scored_node(self.model, self.node)

    @cached_property
    def columns(self) -> list[str]:
        """The scanned score columns."""
        asked = self.question
        return scanned_columns(
            self.model, self.node, asked.treatment.name, asked.column, classic=asked.classic
        )

    @property
    def family(self) -> Family:
        """The family whose measure and sign the scan's effects have."""
        return (self.working.fitted if self.working else self.given.fitted).design.family

    def on(self, cohort: Cohort) -> "Analysis":
        """Give the same models with another cohort."""
        return replace(self, setting=replace(self.setting, cohort=cohort))

    def moved(self) -> dict[str, float] | None:
        """Say how far the refit moved each exported coefficient that it left comparable."""
        if self.fitted_here or self.fit is None or self.question.classic:
            return None
        curved = {r.parent for r in self.fit.fitted.design.regressors if not r.reported}
        before, after = self.given.fitted.slopes(), self.fit.fitted.slopes()
        return {name: after[name] - value for name, value in before.items() if name not in curved}


def _design(
    question: Question,
    setting: Setting,
    name: str,
    start: tuple[Family, Floats],
    regressors: list[Regressor],
) -> Fitted:
    weights = question.weight, setting.weight_scale
    return without_effects(
        Design(name, start[0], tuple(regressors), None, *weights, question.treatment.name), start[1]
    )


def _terms(question: Question, setting: Setting, outcome: Outcome) -> Steps[list[Regressor]]:
    """Give the regressors of the job's own model."""
    rows, model, treatment = setting.cohort.rows, question.model, question.treatment
    if model is None:
        return (
            yield from linear_regressors([treatment, *question.covariates], setting.ranges, rows)
        )
    if question.column is None:
        counts = (
            (yield from totals(treatment, len(treatment.levels), None))[0]
            if treatment.levels
            else ()
        )
        require_arms(
            treatment,
            [level for level, count in enumerate(counts) if count],
            setting.ranges[treatment],
            rows,
        )
    stored = scored_node(model, model.node(outcome.name)).fitted.design.regressors
    return [rescaled(regressor, setting.ranges) for regressor in stored]


def working_start(question: Question, setting: Setting, outcome: Outcome) -> Steps[Fitted]:
    """Lay the outcome's model out in the calibrated scan's family, with no effects yet."""
    rows, model = setting.cohort.rows, question.model
    terms = yield from _terms(question, setting, outcome)
    if model is None:
        return _design(
            question,
            setting,
            outcome.name,
            (yield from family_of(outcome).start(outcome, rows)),
            terms,
        )
    node = model.node(outcome.name)
    family, marginal, intercept = yield from refit_family(model, node, outcome, rows)
    added = yield from widening(model, node, question.treatment.name, terms, rows)
    return _design(
        question, setting, outcome.name, (family, marginal), [*terms, *intercept, *added]
    )


def _stored(question: Question, setting: Setting, outcome: Outcome, fit: Fit) -> Model:
    design, given = fit.fitted.design, question.model
    listed = [question.treatment, *question.covariates] if given is None else []
    parents = {
        one.name: one
        for one in (*listed, *(r.feature for r in design.regressors))
        if isinstance(one, Column)
    }
    node = fitted_node(
        fit.fitted,
        outcome,
        parents,
        convergence_of(fit, setting.cohort.rows.count, setting.rows_read),
    )
    if given is not None:
        return replace(given, nodes={**given.nodes, node.name: node})
    ordered = {name: one.ordered for name, one in question.variables.items()}
    variables = {
        one.name: Variable(one.name, one.levels, ordered.get(one.name, True))
        for one in (*parents.values(), *outcome.columns)
    }
    variables[node.name] = replace(variables[node.name], parents=tuple(parents))
    return Model(variables, {node.name: node})


def fit_working(
    question: Question, setting: Setting, outcome: Outcome, start: Fitted
) -> Steps[Analysis]:
    """Fit the model that a default job reports and scans."""
    rows, own = setting.cohort.rows, question.model is None
    kinds = matrices_for(setting.clusters, wanted=question.errors)
    sizes = (yield from level_sizes(start.design, rows)) if own else {}
    require_large_levels(sizes, start.design)
    fit = yield from fit_design(start, rows, kinds, strict=own)
    require_large_levels(sizes, start.design, fit)
    model = question.model or _stored(question, setting, outcome, fit)
    return Analysis(question, setting, outcome, model, question.model is None, fit, fit)


def fit_classic(question: Question, setting: Setting, outcome: Outcome) -> Steps[Analysis]:
    """Give tramdag's model: as it is given, or else fitted, which a rank fit has to be again."""
    model, rows, fit = question.model, setting.cohort.rows, None
    here = model is None or model.node(outcome.name).intercept.kind in OWN_KINDS
    if here or (model is not None and question.errors and is_plain(model.node(outcome.name))):
        try:
            terms = yield from _terms(question, setting, outcome)
            start = yield from family_of(outcome, classic=True).start(outcome, rows)
            kinds = matrices_for(None) if question.errors else ()
            fit = yield from fit_design(
                _design(question, setting, outcome.name, start, terms),
                rows,
                kinds,
                strict=model is None,
            )
        except FitError:
            if here:
                raise
    if model is None or (here and fit is not None):
        assert fit is not None
        model = _stored(question, setting, outcome, fit)
    analysis = Analysis(question, setting, outcome, model, here, fit)
    if not question.calibrated:
        return analysis
    try:
        start_working = yield from working_start(question, setting, outcome)
        return replace(analysis, working=(yield from fit_design(start_working, rows, strict=False)))
    except InputError:  # The classic scan stands without its follow-ups.
        return analysis


def _matched(analysis: Analysis) -> Steps[Grouping | None]:
    """Give the levels of the model's finest factor, if they are many and small."""
    setting, asked = analysis.setting, analysis.question
    columns = filter(None, [*asked.covariates, analysis.outcome.baseline_by])
    count, name = max(((len(one.levels or ()), one.name) for one in columns), default=(0, ""))
    if setting.clusters or count < max(FEWEST_CLUSTERS, setting.cohort.rows.count / _SMALL_SET):
        return None
    return (yield from find_groups((name,), "covariates", setting.cohort.rows))


def with_null(analysis: Analysis, covariates: Sequence[Coded]) -> Steps[Analysis]:
    """Add the calibrated scan's null model. `covariates` are those that may need a spline."""
    if analysis.working is None:
        return analysis
    setting, design = analysis.setting, analysis.working.fitted.design
    try:
        if absent := [name for name in analysis.columns if name not in design.places]:
            raise FitError(f"{absent[0]!r} has no contrast in the rows used. Scan another column.")
        regressors = [design.regressor(name) for name in analysis.columns]
        column = Column(regressors[0].parent, analysis.model.variables[regressors[0].parent].levels)
        if column not in setting.treatments:
            setting.treatments[column] = yield from treatment_of(
                column, setting.ranges[column], setting.cohort.rows
            )
        treatment = setting.treatments[column]
        contrasts = [treatment.contrast(r.name, r.level) for r in regressors]
        sets = (yield from _matched(analysis)), analysis.outcome.baseline_by
        scanned = Scanned(treatment, contrasts, setting.clusters, *sets)
        own = [coded for coded in covariates if coded.candidate.name != column.name]
        null = yield from build_null(
            analysis.working,
            scanned,
            own,
            setting.cohort.rows,
            setting.cohort.most_bins,
            slopes_wanted=analysis.question.errors,
        )
    except FitError:
        if analysis.question.classic:
            return analysis
        raise
    return replace(analysis, null=null)


def null_of(analysis: Analysis, fit: Fit) -> NullModel:
    """Give the null model of another fit to the analysis's rows."""
    assert analysis.null is not None
    cohort, scanned = analysis.setting.cohort, analysis.null.model.scanned
    covariates = cohort.encode(linear_covariates(analysis.question, fit.fitted.design))
    null = build_null(fit, scanned, covariates, cohort.rows, cohort.most_bins)
    return cohort.passes.run(null).model


def linear_covariates(question: Question, design: Design) -> list[Candidate]:
    """Give the numbers that enter a design, but for the treatment."""
    names = dict.fromkeys(r.parent for r in design.regressors if r.reported and r.level == -1)
    return [question.variables[name] for name in names if name != design.treatment]
