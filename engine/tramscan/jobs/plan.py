"""What a job will read, worked out from the table's schema alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tramscan import limits
from tramscan.errors import InputError, UnknownNameError, listing
from tramscan.jobs.schema import Job
from tramscan.model.labels import with_labels
from tramscan.model.parameters import Model
from tramscan.model.structure import needed_columns, scanned_columns
from tramscan.passes.budget import Budget
from tramscan.storage.columns import column_kind, unsupported
from tramscan.storage.tables import Source

_PERMUTED_ROW_BYTES, _STRATIFIED_ROW_BYTES = 20, 36


@dataclass(frozen=True)
class Plan:
    """A job with its patterns expanded and its columns checked."""

    job: Job
    model: Model | None
    covariates: tuple[str, ...]
    candidates: tuple[str, ...]
    categorical: frozenset[str]
    keep: tuple[str, ...]
    columns: tuple[str, ...]


def text_columns(job: Job) -> set[str]:
    """Name the columns whose spelling matters, where a text file leaves their type open."""
    groups = filter(None, (job.cluster, job.resampling.strata))
    return {*job.levels, *job.categorical, *job.keep, *groups}


def make_plan(
    job: Job, source: Source, budget: Budget, model: Model | None, *, scanning: bool = True
) -> Plan:
    """Check the job against the table and the model, reading no rows."""
    if not source.rows:
        raise InputError("The data has no rows. Check `data`.")
    needed: list[str] = []
    if model is not None:
        with _located(job, "levels"):
            model = with_labels(model, job.levels)
        for outcome in job.outcome:
            with _located(job, "outcome", outcome):
                needed += _checked_inputs(job, model, outcome)
                source.require(needed)
    named = {
        "weights": job.weights,
        "cluster": job.cluster,
        "resampling.strata": job.resampling.strata,
    }
    roles = [("outcome", name) for name in job.outcome] + [("treatment", job.treatment)]
    roles = (roles if model is None else []) + [(key, name) for key, name in named.items() if name]
    for key, name in roles:
        with _located(job, key, name):
            _require_usable(source, name)
    for name in job.levels:
        if model is None or name not in model.variables:
            with _located(job, "levels", name):
                source.require([name])

    keep = _expand(job, "keep", job.keep, source, set())
    reserved = {*job.outcome, job.treatment, *filter(None, (job.weights, job.cluster))}
    covariates = _expand(job, "covariates", job.covariates or (), source, reserved)
    if model is not None:
        reserved |= model.descendants(job.treatment)
    if not scanning:
        candidates: tuple[str, ...] = ()
    elif job.candidates is not None:
        candidates = _expand(job, "candidates", job.candidates, source, reserved)
    elif model is None:
        candidates = covariates
    else:
        present = set(source.names) - reserved
        candidates = tuple(name for name in model.variables if name in present)
    if scanning and not candidates:
        raise InputError(
            "There is nothing to scan: the model has no covariates. Name `candidates`."
        )
    if len(candidates) > limits.CANDIDATES:
        raise InputError(
            f"{len(candidates):,} candidates is past the limit of {limits.CANDIDATES:,}."
        )
    if job.repeats and job.resampling.scheme == "permutation":
        row_bytes = _STRATIFIED_ROW_BYTES if job.resampling.strata else _PERMUTED_ROW_BYTES
        purpose, remedy = f"a permutation of {source.rows:,} rows", ", or use `scheme: signflip`"
        budget.require(
            row_bytes * source.rows, min(budget.states, row_bytes << 31), purpose, remedy
        )
    categorical = frozenset(_expand(job, "categorical", job.categorical, source, set()))
    columns = (*needed, *(name for _, name in roles), *covariates, *candidates, *keep)
    return Plan(
        job, model, covariates, candidates, categorical, keep, tuple(dict.fromkeys(columns))
    )


def _checked_inputs(job: Job, model: Model, outcome: str) -> tuple[str, ...]:
    node = model.node(outcome)
    kind = "continuous" if model.variables[outcome].levels is None else "ordinal"
    if job.kind_of(outcome) not in (None, kind):
        raise InputError(f"The model's {outcome!r} is {kind}. Remove `kind`.")
    scanned_columns(model, node, job.treatment, job.column, classic=job.method == "classic")
    return needed_columns(model, node)


@contextmanager
def _located(job: Job, key: str, name: str | None = None) -> Iterator[None]:
    """Put the line of the job file before an error about one of its names."""
    try:
        yield
    except (InputError, UnknownNameError) as error:
        place = job.locate(key, name)
        raise type(error)(f"{key if place == 'the job' else f'{place}: {key}'}: {error}") from None


def _require_usable(source: Source, name: str) -> None:
    if column_kind(source.type(name)) == "unsupported":
        raise unsupported(name, source.type(name))


def _expand(
    job: Job, key: str, entries: Sequence[str], source: Source, reserved: set[str]
) -> tuple[str, ...]:
    """Resolve names and patterns. An exact name wins, and patterns skip the reserved columns."""
    names, found = set(source.names), []
    for entry in entries:
        with _located(job, key, entry):
            matches: Iterable[str] = []
            if entry not in names and any(sign in entry for sign in "*?["):
                matches = [name for name in source.names if fnmatchcase(name, entry)]
            if not matches:
                source.require([entry]) if key == "keep" else _require_usable(source, entry)
                found.append(entry)
                continue
            usable = [n for n in matches if n not in reserved]
            usable = [n for n in usable if column_kind(source.type(n)) != "unsupported"]
            if not usable:
                raise InputError(
                    f"{entry!r} matches only {listing(matches)}, which cannot be used here."
                )
            found += usable
    return tuple(dict.fromkeys(found))
