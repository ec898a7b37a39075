"""The scan's null model: the job's own, with all else that the data show, and a constant effect."""

import math
from collections.abc import Sequence, Set
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.binning.groupings import Grouping
from tramscan.design.design import Fitted
from tramscan.design.features import feature_of
from tramscan.design.information import independent, solve
from tramscan.design.regressors import Regressor
from tramscan.design.splines import indicators, missing_indicator, spline
from tramscan.errors import FitError
from tramscan.fit.newton import Fit, refit
from tramscan.fit.widening import modified
from tramscan.kernels import readings as read
from tramscan.kernels.tiles import OBSERVED
from tramscan.limits import FEWEST_ROWS
from tramscan.model.structure import piece_name
from tramscan.passes.features import Column, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.scan.products import MOST_CONFOUNDERS, confounders, crossed
from tramscan.scan.tables import Read
from tramscan.scan.treatment import Contrast, Treatment
from tramscan.storage.chunks import Chunk

LOG_MISFIT = math.log(1e-3)  # Below it, a variable's own effect or its curve joins the null model.
_ROUNDING = 1e-13  # The share of an outcome's variance that single precision can leave.
_MOST_OWN_LEVELS = 500


@dataclass(frozen=True)
class Scanned:
    """What a scan asks of a model: which contrasts of the treatment, and how rows are clustered.

    `matched` are small sets of rows, such as pairs, to each of which the model gives a parameter.
    The levels of `strata` have their own baselines.
    """

    treatment: Treatment
    contrasts: Sequence[Contrast]
    clusters: Grouping | None
    matched: Grouping | None = None
    strata: Column | None = None


class NullModel:
    """A fit, with each contrast's regressor less its `o`-weighted regression on the others.

    `plain` is the job's own model, before any addition.
    """

    def __init__(self, fit: Fit, scanned: Scanned, rows: int, plain: Fitted | None = None) -> None:
        design, gram = fit.fitted.design, fit.sums.matrices[OBSERVED].gram
        if (
            design.family.robust
            and fit.sums.squares < _ROUNDING * design.family.dispersion * gram[0, 0]
        ):
            raise FitError(
                f"{design.name!r} is an exact function of its model's terms, so no residual is "
                "left to scan. Remove the covariates that it was computed from."
            )
        self.fitted, self.scanned, self.plain = fit.fitted, scanned, plain or fit.fitted
        self.contrasts, self.clusters = scanned.contrasts, scanned.clusters
        self.lacks_arms = False  # The arms' baselines differ in shape, and yet are shared.
        self.inputs, self.constants = design.features, fit.fitted.constants(expected=True)
        self.weighted, self.robust = design.weight is not None, design.family.robust
        self.dose = scanned.treatment.grid is not None
        self.fitted_by_cluster = 2 + sum(
            regressor.role == "curve" for regressor in design.regressors
        )
        self.information = gram[0, 0] ** 2 / max(fit.sums.squares, 1e-300) * design.family.unit**2
        usable = [
            0,
            *(
                place
                for place, r in enumerate(design.regressors, 1)
                if r.role not in ("dose", "modifier")
            ),
        ]
        self.forms = np.zeros((len(self.contrasts), len(gram)))
        for form, contrast in zip(self.forms, self.contrasts, strict=True):
            own = design.places.get(contrast.name, 0)
            order = [*(place for place in usable if place != own), own]
            *others, last = independent(gram, order) or [0]
            if last != own or not own:
                raise FitError(
                    f"{contrast.name!r} is constant in the rows used, or collinear with the other "
                    f"terms of {design.name!r}, so there is nothing to scan. Remove the covariates "
                    "that determine it, or check that every arm has rows."
                )
            form[own], form[others] = 1.0, -solve(gram[np.ix_(others, others)], gram[others, own])
            form /= design.regressors[
                own - 1
            ].scale  # So that `S / H` is per unit of the treatment.
        self.spreads = np.einsum("ij,ij->i", self.forms @ gram, self.forms) / gram[0, 0]
        shifts = gram @ self.fitted.coefficients / gram[0, 0]
        self.shift_sd = math.sqrt(max(shifts @ self.fitted.coefficients - shifts[0] ** 2, 0.0))
        self.mean_information = gram[0, 0] / rows
        # An irrational factor keeps a balanced trial's `r z` off the edges of its histogram.
        self.scales = np.sqrt(self.spreads * fit.sums.squares / rows) * math.e / 3 + 1e-300
        # At worst, a cluster's rows are copies of one.
        self.copies = max(rows / self.clusters.count, 1.0) if self.clusters else 1.0
        self.confounding = confounders(design, gram, self.forms, self.information / self.copies)
        self.confounders = dict(islice(self.confounding.items(), MOST_CONFOUNDERS))

    @cached_property
    def effects(self) -> Floats:
        """The standard deviation of each contrast's part in the shift."""
        slopes = self.plain.slopes()
        return np.abs([slopes[one.name] for one in self.contrasts]) * np.sqrt(self.spreads)

    def terms(self, chunk: Chunk) -> Floats:
        """Give rows of `r`, `w`, `o`, the weight, and each contrast's `z`."""
        return chunk.derived(self, lambda: self.fitted.rows(chunk, self.constants, self.forms))

    def own_terms(
        self, coded: Coded, code_rows: Floats, information: float = math.inf
    ) -> list[Regressor]:
        """Give the regressors of a candidate's own effect: a spline, or its larger levels."""
        candidate = coded.candidate
        if candidate.ordered:
            terms = spline(coded, min(self.information, information), "curve")
        else:
            assert isinstance(candidate.numbers, Column)
            largest = np.argsort(-code_rows[:-1], kind="stable")[:_MOST_OWN_LEVELS]
            terms = indicators(
                candidate.numbers,
                sorted(largest[code_rows[largest] >= FEWEST_ROWS].tolist()),
                "curve",
            )
        return terms + [missing_indicator(candidate.name, candidate.numbers, "curve")] * bool(
            code_rows[-1]
        )

    def lacking(self, found: Read, place: int, *, anyway: bool = False) -> list[Regressor]:
        """Give a candidate's own terms, if its table shows an effect that the model lacks."""
        coded = found.block.coded[place]
        misfits = found.readings[place, read.LOG_MISFIT] < LOG_MISFIT
        if not (anyway or misfits) or self.has_room_for(coded):
            return []
        known = self.fitted.design.places
        return [
            term for term in self.own_terms(coded, found.code_rows(place)) if term.name not in known
        ]

    def of_confounders(self) -> "NullModel":
        """Give the same scores with each confounder in the treatment's place."""
        source, design = copy(self), self.fitted.design
        source.forms = np.array([index.form(design) for index in self.confounders.values()])
        source.contrasts = [self.contrasts[0]] * len(source.forms)
        source.scales = np.full(len(source.forms), self.scales[0] / math.sqrt(self.spreads[0]))
        return source

    def products(self, found: Read, place: int) -> list[Regressor]:
        """Give a candidate's products with the confounders, and its own terms if it has none."""
        coded, design = found.block.coded[place], self.fitted.design
        terms = self.own_terms(coded, found.code_rows(place), 0.0)
        products = [r for pair in self.confounders.items() for r in crossed(*pair, terms)]
        return [
            *terms * (not self.has_terms_of(coded)),
            *(r for r in products if r.name not in design.places),
        ]

    def modification(
        self, coded: Coded, basis: list[Regressor], contrasts: Sequence[Contrast]
    ) -> list[Regressor]:
        """Give what lets these contrasts' effects, and the outcome, change along a `basis`."""
        design, terms = self.fitted.design, [] if self.has_room_for(coded) else list(basis)
        for contrast in contrasts:
            terms += modified(basis, contrast.name, feature_of(design.regressor(contrast.name)))
        return [term for term in terms if term.name not in design.places]

    def has_terms_of(self, coded: Coded) -> bool:
        """Say whether a candidate is in the model in any form."""
        return any(r.parent == coded.candidate.name for r in self.fitted.design.regressors)

    def has_room_for(self, coded: Coded) -> bool:
        """Say if the model has a candidate's levels, its spline, or all that two values need."""
        own = [
            r
            for r in self.fitted.design.regressors
            if r.parent == coded.candidate.name and r.level >= -1 and not r.times
        ]
        return len(own) > 1 or (len(own) == 1 and (own[0].level >= 0 or coded.size < 3))

    def with_terms(
        self, terms: Sequence[Regressor], rows: Rows, *, far: bool = False
    ) -> Steps["NullModel"]:
        """Refit with more regressors, which may take the optimum `far` from this one."""
        wider = yield from fit_null(
            extended(self.fitted, terms),
            self.scanned,
            rows,
            plain=self.plain,
            far={term.name for term in terms if far},
        )
        if wider.shift_sd > self.shift_sd + self.fitted.design.family.widest_shift:
            raise FitError("The new terms all but determine the outcome.")
        wider.lacks_arms = self.lacks_arms
        return wider


def with_baseline_by_arm(fitted: Fitted, treatment: Treatment, rows: Rows) -> Steps[Fitted]:
    """Give each arm its own baseline, which takes the place of its coefficient."""
    fitted = yield from fitted.by_stratum(treatment.arms, treatment.count, rows)
    design = fitted.design
    absorbed = {
        r.name
        for r in design.regressors
        if r.feature == treatment.column and treatment.grid is None and r.reported
    }
    return fitted.recoded(replace(design, fixed=design.fixed | absorbed))


def extended(fitted: Fitted, terms: Sequence[Regressor]) -> Fitted:
    """Add regressors. A whole spline has its variable's line in it, so that line stays put."""
    design = fitted.design
    lines = {r.parent for r in terms if r.name == piece_name(r.parent, 0)}
    return fitted.recoded(
        replace(design, regressors=(*design.regressors, *terms), fixed=design.fixed | lines)
    )


def fit_null(
    start: Fitted,
    scanned: Scanned,
    rows: Rows,
    *,
    plain: Fitted | None = None,
    far: Set[str] = frozenset(),
) -> Steps[NullModel]:
    """Bring a design to its optimum, and make it a null model as it stands."""
    fit = yield from refit(start, rows, far=far)
    if not fit.converged:
        raise FitError(
            f"The scan's null model of {start.design.name!r} did not converge. Look for extreme "
            "values."
        )
    return NullModel(fit, scanned, rows.count, plain)
