"""A job's plan in words, for `tramscan check`."""

from tramscan.errors import listing
from tramscan.jobs.session import Planned


def outline(ready: Planned) -> str:
    """Describe what the job will read, how often, and within what."""
    plan, source, budget = ready.plan, ready.source, ready.budget
    job, files = plan.job, len(source.inputs())
    passes = {"fit and errors": "about 8 to 12", "candidates": "2 or 3"}
    optional = {
        "repeats": job.repeats and f"at least {-(-job.repeats // 8192):,}",
        "misfit": job.misfit and "2",
        "subgroups": job.wants_subgroups and "about 5",
        "tree": job.tree and f"about {7 * job.tree.max_depth}",
        "scores and influence": (job.scores or job.influence) and "1",
    }
    passes |= {stage: str(count) for stage, count in optional.items() if count}
    size = 8 * source.rows * len(plan.columns) / 1e6
    model = (
        f"from {job.model}"
        if plan.model
        else f"fitted here on {listing(plan.covariates) or 'no covariates'}"
    )
    repeats = f", {job.repeats:,} {job.resampling.scheme} repeats" if job.repeats else ""
    lines = {
        "rows": f"{source.rows:,} in {files:,} file{'s' * (files != 1)}",
        "columns": f"{len(plan.columns):,} of {len(source.names):,}, about {size:,.1f}MB decoded",
        "outcome": listing(job.outcome),
        "treatment": repr(job.treatment),
        "model": model,
        "candidates": f"{len(plan.candidates):,}: {listing(plan.candidates)}",
        "scan": f"{job.method} at {job.alpha:g}{repeats}",
        "passes": "; ".join(f"{stage}: {count}" for stage, count in passes.items()),
        "memory": f"at most {budget.memory / 1e6:,.0f}MB; the data is "
        + ("read once and held" if ready.is_small else "streamed in each pass"),
        "threads": f"{budget.threads}" + (", and Dask workers" if job.resources.scheduler else ""),
        "output": str(job.output),
    }
    return "\n".join(
        [
            "The job is valid, as far as the table's schema shows.",
            *(f"{key:<11} {text}" for key, text in lines.items()),
        ]
    )
