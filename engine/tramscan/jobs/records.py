"""What run.json says of each outcome, and the notices that follow from it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from tramscan.errors import listing
from tramscan.findings.arms import SHOWN, describe_arms, overlap
from tramscan.findings.attribution import modelled
from tramscan.findings.coefficients import Coefficients
from tramscan.findings.scans import Scan
from tramscan.fit.classical import convergence_of
from tramscan.jobs.schema import Job
from tramscan.kernels.tiles import IS_MISSING

_EXACT_TIES = "the exact likelihood of times that are grouped, in place of Efron's approximation"


def outcome_record(
    job: Job, scan: Scan, coefficients: Coefficients, missing: Mapping[str, int]
) -> dict[str, Any]:
    """Describe an outcome's rows, its model, and how the scan's null model differs from that."""
    analysis, ranking = scan.analysis, scan.ranking
    setting, outcome, null, family = (
        analysis.setting,
        analysis.outcome,
        analysis.null,
        analysis.family,
    )
    passes, treatment = setting.cohort.passes, analysis.model.variables.get(job.treatment)
    fit = analysis.fit if analysis.fitted_here or not analysis.question.classic else None
    regressors = analysis.working.fitted.design.regressors if analysis.working else ()
    record: dict[str, Any] = {
        "kind": "ordinal" if outcome.column.levels else family.kind,
        "levels": outcome.column.levels,
        "effect": outcome.effect,
        "event": outcome.event and outcome.event.name,
        "exposure": outcome.exposure and outcome.exposure.name,
        "treatment": job.treatment,
        "treatment_levels": treatment and treatment.levels,
        "columns": analysis.columns,
        "covariates": [
            name
            for name in analysis.model.variables[analysis.name].parents
            if name != job.treatment
        ],
        "prognostic": list(dict.fromkeys(r.parent for r in regressors if r.role == "chosen")),
        "rows_used": passes.rows.count,
        "rows_dropped": setting.rows_read - passes.rows.count,
        "missing": dict(missing),
        "convergence": fit and asdict(convergence_of(fit, passes.rows.count, setting.rows_read)),
        "uninformative": coefficients.uninformative,
        "from_flow": analysis.node.convergence is None,
        "moved": analysis.moved(),
        "modelled": [] if analysis.question.classic else modelled(analysis),
        "clusters": setting.clusters and setting.clusters.count,
        "repeats": job.repeats,
        "global_p": ranking.global_p,
        "most_influential": None,
        "arms": [],
        "overlap": None,
        "other_scale": None if analysis.question.classic else family.other_scale,
        "curves": list(null.misfits) if null else [],
        "baseline_by_arm": bool(null and null.by_arm),
        "null_effects": {},
        "incomplete": [],
        "confounders": [ranking.candidates[at].name for at in ranking.tests[0].confounders],
    }
    if null is None or analysis.working is None:
        return record
    design, scanned = analysis.working.fitted.design, null.model.scanned.treatment
    record["confounders"] = [
        name for name in record["confounders"] if name not in record["covariates"]
    ]
    gaps = (r.parent for r in regressors if r.reported and r.level == IS_MISSING)
    record["incomplete"] = [name for name in gaps if name in null.model.confounding]
    if scanned.column.name == job.treatment:
        arms = passes.run(describe_arms(outcome, scanned, design.weight)) if scanned.labels else []
        record["arms"] = [
            {"arm": label, **{key: arm[key] for key in SHOWN}}
            for label, arm in zip(scanned.labels, arms, strict=True)
        ]
        record["overlap"] = (
            passes.run(overlap(design, scanned, passes.rows)) if job.report else None
        )
    for column in analysis.columns:
        row, curved = coefficients.rows.get(column, {}), null.slopes.get(column)
        if (
            curved is not None
            and abs(curved - row.get("estimate", curved)) > row.get("se_robust", 0.0) > 0.0
        ):
            record["null_effects"][column] = {
                "model": row[outcome.effect],
                "null": family.measure.of(family.sign * curved),
            }
    return record


def notices_of(name: str, record: Mapping[str, Any]) -> Iterator[str]:
    """Give what a user should hear of an outcome's record."""
    if record["prognostic"]:
        yield f"{name}: the prognostic columns {listing(record['prognostic'])} joined the model."
    if record["uninformative"]:
        yield (
            f"{name}: the rows of {listing(record['uninformative'])} have no events, or only "
            "events. They carry no information on the treatment's effect, and their own "
            "coefficients are not finite."
        )
    for column, effects in record["null_effects"].items():
        curves, measure = listing(record["curves"]), record["effect"].replace("_", " ")
        form = f"a spline of {curves}, which the data call for" if record["curves"] else _EXACT_TIES
        advice = " To have the estimate do so too, list those columns under `prognostic`."
        yield (
            f"{name}: with {form}, the {measure} of {column!r} is {effects['null']:.3g} and not "
            f"{effects['model']:.3g}. The scan allows for that.{advice * bool(record['curves'])}"
        )
    if record["incomplete"]:
        yield (
            f"{name}: the treatment depends on {listing(record['incomplete'])}, which some rows "
            "lack. Those rows cannot be adjusted for it, so they may bias the effects and flag its "
            "correlates. List it under `covariates` to leave them out, or impute it."
        )
    if record["confounders"]:
        yield (
            f"{name}: both the outcome and the treatment depend on "
            f"{listing(record['confounders'])}, which the model lacks. The scan allows for each, "
            "but the estimates do not. Consider `covariates` or `prognostic`."
        )
