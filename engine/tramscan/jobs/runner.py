"""Runs a whole job: all its tables, its record, and what goes into its results folder."""

import platform
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from tramscan.binning.cohort import Cohort
from tramscan.errors import TramscanError
from tramscan.findings import per_row
from tramscan.findings.coefficients import Coefficients, estimate_coefficients
from tramscan.findings.prespecified import prespecified_rows
from tramscan.findings.profiles import path_columns
from tramscan.findings.repeat_log import RepeatLog
from tramscan.findings.scans import Scan
from tramscan.findings.subgroups import follow_flags
from tramscan.findings.tree import grow_tree
from tramscan.fit.census import Complete
from tramscan.jobs.records import notices_of, outcome_record
from tramscan.jobs.session import Planned, running
from tramscan.jobs.study import Study
from tramscan.model.parameters import Model
from tramscan.passes.steps import checked, over_rows, together
from tramscan.results.tables import FORMAT, SCHEMAS, Results, table_from_columns, table_from_rows
from tramscan.scan.tests import DRAWN_PATHS


class _Findings:
    """What is kept of each outcome once its rows and its fits are freed."""

    def __init__(self, study: Study) -> None:
        self.study, self.job = study, study.plan.job
        self.tables: dict[str, dict[str, pa.Table]] = {}
        self.records: dict[str, dict[str, Any]] = {}
        self.models: dict[str, Model] = {}
        self.per_row: dict[str, dict[str, per_row.Columns]] = {"scores": {}, "influence": {}}

    def add(self, scans: Sequence[Scan]) -> None:
        """Follow some outcomes' scans up, and keep their results."""
        followed = (
            scans[0].analysis.setting.cohort.side_by_side(self._followed, scans) if scans else ()
        )
        pairs = {scan.analysis.name: (scan, own) for scan, own in zip(scans, followed, strict=True)}
        self.study.for_each(pairs, lambda pair: self._keep(pair[0], *checked(pair[1])))

    def _followed(
        self, cohort: Cohort, scan: Scan
    ) -> tuple[Coefficients, dict[str, pa.Table]] | TramscanError:
        scan = replace(scan, analysis=scan.analysis.on(cohort))
        try:
            with cohort.passes.stage("errors", 1):
                coefficients = cohort.passes.run(
                    estimate_coefficients(scan.analysis), row_bytes=512
                )
            return coefficients, self._tables(scan, coefficients)
        except TramscanError as error:
            return error

    def _keep(self, scan: Scan, coefficients: Coefficients, tables: dict[str, pa.Table]) -> None:
        analysis, job, name = scan.analysis, self.job, scan.analysis.name
        record = outcome_record(job, scan, coefficients, self.study.census.missing(name))
        for notice in notices_of(name, record):
            self.study.notify(notice)
        prefix, used = f"{name}:" if len(job.outcome) > 1 else "", analysis.setting.rule
        if job.scores:
            self.per_row["scores"][name] = _columns(
                prefix, analysis.given.names, analysis.given, used
            )
        if job.influence and coefficients.influence is not None:
            part = self.per_row["influence"][name] = _columns(
                prefix, coefficients.terms, coefficients.influence, used
            )
            leaders = per_row.most_influential(part, coefficients.terms)
            record["most_influential"] = self.study.passes.run(
                leaders, row_bytes=32 * len(part.names)
            )
        self.tables[name], self.records[name], self.models[name] = tables, record, analysis.model

    def _tables(self, scan: Scan, coefficients: Coefficients) -> dict[str, pa.Table]:
        analysis, ranking, job = scan.analysis, scan.ranking, self.job
        stage, sides = analysis.setting.cohort.passes.stage, None
        rows = {
            "coefficients": [
                {"outcome": analysis.name, "term": term, **row}
                for term, row in coefficients.rows.items()
            ]
        }
        if job.wants_subgroups:
            with stage("subgroups", 8 * len(ranking.followed())):
                rows["subgroups"], rows["curves"], sides = follow_flags(analysis, ranking)
        if listed := {
            analysis.question.variables[name]: cuts for name, cuts in job.prespecified_cuts.items()
        }:
            with stage("prespecified", 8 * len(listed)):
                rows["prespecified"] = prespecified_rows(analysis, listed)
        if job.tree is not None:
            with stage("tree", 12 * job.tree.max_depth):
                rows["tree"] = grow_tree(analysis, ranking, job.tree.max_depth, job.tree.min_leaf)
        with stage("attribution", 12):
            columns = {
                "scan": scan.table(sides),
                "paths": path_columns(ranking, analysis.name, analysis.columns),
            }
        effect = dict.fromkeys(analysis.outcome.effect + end for end in ("", "_low", "_high"))
        tables = {
            name: table_from_rows(name, [effect | row for row in own]) for name, own in rows.items()
        }
        return tables | {name: table_from_columns(name, own) for name, own in columns.items()}

    def in_order(self, by_outcome: dict[str, Any]) -> list[Any]:
        """List something by outcome, as the job lists them."""
        return [by_outcome[name] for name in self.job.outcome if name in by_outcome]

    def joined(self) -> dict[str, pa.Table]:
        """Give each table with the rows of all outcomes."""
        parts = defaultdict(list)
        for tables in self.in_order(self.tables):
            for name, table in tables.items():
                parts[name].append(table)
        return {name: _concatenated(name, own) for name, own in parts.items()}

    def model(self) -> Model:
        """Give one model with every outcome's node."""
        models, given = self.in_order(self.models), self.study.plan.model
        variables = {
            name: variable for model in models for name, variable in model.variables.items()
        }
        nodes = {
            **(given.nodes if given else {}),
            **{
                name: self.models[name].nodes[name]
                for name in self.job.outcome
                if name in self.models
            },
        }
        return Model(
            variables | {name: self.models[name].variables[name] for name in self.models},
            nodes,
            given.refused if given else {},
        )

    def write_per_row(self, staging: Path) -> None:
        """Write the scores and the influence."""
        passes, keep = self.study.passes, self.study.plan.keep
        writers = [
            per_row.WriteParts(staging / name, keep, self.in_order(own))
            for name, own in self.per_row.items()
            if own
        ]
        for writer in writers:
            writer.folder.mkdir()
        if writers:
            row_bytes = sum(32 * len(writer.names) + 256 * len(writer.parts) for writer in writers)
            with passes.stage("writing", len(writers)):
                passes.run(together(*map(over_rows, writers)), row_bytes=row_bytes)


def _columns(prefix: str, names: Sequence[str], origin: Any, used: Complete) -> per_row.Columns:
    return per_row.Columns([prefix + name for name in names], origin, used)


def _concatenated(name: str, parts: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(
        [part for part in parts if len(part)] or parts[:1], promote_options="default"
    )
    return table.select([column for column in SCHEMAS[name].names if column in table.column_names])


def compute(
    ready: Planned, staging: Path | None, journal: Path | None, *, progress: bool
) -> Results:
    """Compute all that the job asks for. Its other files go into `staging`, if there is one.

    Outcomes that fail are listed in the record.
    """
    job, started = ready.plan.job, time.perf_counter()
    with running(ready, progress=progress, journal=journal) as passes, ExitStack() as stack:
        # The matrices are small, and idle BLAS threads would spin on the cores that kernels need.
        stack.enter_context(threadpool_limits(1, "blas"))
        study = Study(passes, ready.plan, errors=True)
        findings, log = _Findings(study), None
        if staging and job.resampling.statistics:
            log = stack.enter_context(RepeatLog(staging / "repeats.parquet"))
        for analyses in study.batches():
            findings.add(study.scan(analyses, DRAWN_PATHS, log))
            del analyses  # Or two sets of rows would be held at once.
        if staging:
            findings.write_per_row(staging)
            findings.model().save(staging / "model")
    passes.progress.timings["total"] = time.perf_counter() - started
    libraries = {name: _version(name) for name in ("tramscan", "numba", "numpy", "pyarrow")}
    run = {
        "format": FORMAT,
        "job": job.record(),
        "versions": {**libraries, "python": platform.python_version()},
        "inputs": ready.source.inputs(),
        "rows_read": passes.rows.count,
        "resources": asdict(ready.route.budget),
        "plan": ready.describe(),
        "timings": passes.progress.timings,
        "passes": passes.counts,
        "seed": job.resampling.seed,
        "failed": {name: str(study.failed[name]) for name in job.outcome if name in study.failed},
        "notices": study.notices,
        "outcomes": {
            name: findings.records[name] for name in job.outcome if name in findings.records
        },
    }
    return Results(findings.joined(), run)


_version = cache(version)
