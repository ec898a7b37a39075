"""What a job may say: its keys, their limits, and the keys that do not go together."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)

from tramscan import limits
from tramscan.errors import suggest
from tramscan.jobs.fields import (
    AS_LIST,
    KIND_OR_KINDS,
    NO_REPEATS,
    NUMBER,
    ONE_OR_MANY,
    ConflictError,
    KeyPath,
    Kind,
    Labels,
    Name,
    Names,
    Settings,
    Size,
    validated,
)
from tramscan.storage.locations import is_uri, without_credentials

__all__ = ["Job", "Resampling", "Resources", "Tree", "json_schema", "validated"]

CLUSTER_REPEATS = 999


class Resampling(Settings):
    """Repeated scans, for p-values that need no asymptotics."""

    repeats: Annotated[int, Field(ge=0, le=limits.REPEATS), NUMBER] | None = Field(
        default=None,
        description=f"Number of repeats. Default: 0, or {CLUSTER_REPEATS} with `cluster`.",
    )
    scheme: Literal["signflip", "permutation"] = Field(
        default="signflip", description="How a repeat redraws the rows' scores."
    )
    seed: Annotated[int, Field(ge=0, le=2**64 - 1), NUMBER] = Field(
        default=0, description="Fixes the draws, whatever the threads or chunks."
    )
    strata: Name | None = Field(
        default=None, description="Permute within the levels of this column."
    )
    statistics: bool = Field(
        default=False, description="Write each repeat's statistic to repeats.parquet."
    )

    @model_validator(mode="after")
    def _check_strata(self) -> Self:
        if self.strata is not None and self.scheme != "permutation":
            raise ConflictError(
                ("strata",),
                "strata apply only to permutations. Set the scheme to permutation, or remove them.",
            )
        return self


class Resources(Settings):
    """What a run may use. None of it changes the answer."""

    threads: Annotated[int, Field(ge=1, le=limits.THREADS), NUMBER] | None = Field(
        default=None, description="Threads for reading and computing. Default: the cores available."
    )
    memory: Size | None = Field(
        default=None,
        description="Memory budget, such as 500MB or 2GiB. Default: half of what is free.",
    )
    scheduler: Name | None = Field(
        default=None, description="Address of a Dask scheduler, such as tcp://127.0.0.1:8786."
    )


class Tree(Settings):
    """Subgroups grown by scanning, splitting and refitting."""

    max_depth: Annotated[int, Field(ge=1, le=limits.TREE_DEPTH), NUMBER] = Field(
        default=3, description="Most splits between the root and a leaf."
    )
    min_leaf: Annotated[int, Field(ge=1, lt=2**63), NUMBER] | None = Field(
        default=None,
        description="Fewest rows in a leaf. Default: the larger of 100 and 1% of the rows.",
    )


def _as_path(value: Any) -> Any:
    if not isinstance(value, str | Path) or not value or "\0" in str(value):
        raise ValueError("expected the path of a file or folder")
    if is_uri(str(value)):
        raise ValueError("expected a local path; only `data` may be a URI")
    return value


LocalPath = Annotated[Path, BeforeValidator(_as_path)]
# Error messages leave out the parts of a key that start with a bracket.
Kinds = Annotated[
    Annotated[Kind, Tag("[one]")] | Annotated[dict[Name, Kind], Tag("[each]")],
    Discriminator(lambda value: "[each]" if isinstance(value, Mapping) else "[one]"),
]


class Job(Settings):
    """A tramscan job: which covariates change the treatment's effect on the outcome?"""

    data: Annotated[tuple[Name, ...], Field(min_length=1), AS_LIST, ONE_OR_MANY] = Field(
        description="Parquet or CSV: a file, folder, glob or URI, or a list of them."
    )
    outcome: Annotated[
        tuple[Name, ...],
        Field(min_length=1, max_length=limits.OUTCOMES),
        AS_LIST,
        NO_REPEATS,
        ONE_OR_MANY,
    ] = Field(description="The outcome's column, or a list of them: one analysis each.")
    treatment: Name = Field(description="The treatment's column.")
    covariates: Names | None = Field(
        default=None, description="Names or patterns of the columns to adjust for; [] for none."
    )
    model: LocalPath | None = Field(
        default=None, description="An exported or earlier model file, in place of `covariates`."
    )
    kind: Annotated[Kinds | None, KIND_OR_KINDS] = Field(
        default=None,
        description="The kind of the outcome, or of each. Inferred where that is unambiguous.",
    )
    levels: dict[Name, Labels] = Field(
        default={}, description="Each column's levels, in order; the first is the reference."
    )
    categorical: Names = Field(
        default=(), description="Unordered columns, even if coded as numbers or listed in `levels`."
    )
    candidates: Names | None = Field(
        default=None,
        description="Names or patterns of the columns to scan. Default: the model's own.",
    )
    column: Name | None = Field(
        default=None, description="Scan this score column only, such as t[drug]."
    )
    method: Literal["calibrated", "classic"] = Field(
        default="calibrated", description="`classic` gives tramdag's numbers."
    )
    alpha: float = Field(
        default=0.05, gt=0, lt=1, description="A p-value below this raises a flag."
    )
    weights: Name | None = Field(default=None, description="The column of sampling weights.")
    cluster: Name | None = Field(default=None, description="The column that groups dependent rows.")
    scores: bool = Field(default=False, description="Write each row's scores to scores/.")
    keep: Names = Field(default=(), description="Columns to copy into scores/ and influence/.")
    influence: bool = Field(default=False, description="Write each row's influence to influence/.")
    misfit: bool = Field(
        default=False, description="Also test each candidate's own effect on the outcome."
    )
    tree: Tree | None = Field(
        default=None, description="Grow subgroups; `true` takes the defaults."
    )
    report: bool = Field(default=True, description="Write report.html.")
    subgroups: bool | None = Field(
        default=None,
        description="Estimate the effect in the flagged subgroups. Default: as `report`.",
    )
    resampling: Resampling = Field(default=Resampling(), description="Repeated scans.")
    resources: Resources = Field(default=Resources(), description="Threads, memory and Dask.")
    output: LocalPath = Field(default=Path("results"), description="The results folder.")

    _places: Mapping[KeyPath, str] = PrivateAttr(default_factory=dict)

    @property
    def repeats(self) -> int:
        """The number of repeats, with its default applied."""
        if self.resampling.repeats is not None:
            return self.resampling.repeats
        return 0 if self.cluster is None else CLUSTER_REPEATS

    @property
    def wants_subgroups(self) -> bool:
        """Whether to estimate subgroup effects, with the default applied."""
        return self.report if self.subgroups is None else self.subgroups

    def kind_of(self, outcome: str) -> Literal["ordinal", "continuous"] | None:
        """Give the kind that the job states for `outcome`, if any."""
        return self.kind.get(outcome) if isinstance(self.kind, dict) else self.kind

    def locate(self, key: str, name: str | None = None) -> str:
        """Say where a dotted key, or a name listed under it, was typed: "job.yaml, line 4"."""
        return place_of((*key.split("."), *([] if name is None else [name])), self._places)

    def record(self) -> dict[str, Any]:
        """Give the resolved job as JSON values, without credentials. It loads as a job again."""
        record = self.model_dump(mode="json")
        record["data"] = [without_credentials(location) for location in self.data]
        if self.resources.scheduler:
            record["resources"]["scheduler"] = without_credentials(self.resources.scheduler)
        return record

    @field_validator("tree", mode="before", json_schema_input_type=Tree | bool | None)
    @classmethod
    def _tree_switch(cls, value: Any) -> Any:
        if isinstance(value, str | bool):
            switch: dict[str, Any] = {"true": {}, "yes": {}, "false": None, "no": None}
            return switch.get(str(value).lower(), value)
        return value

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.covariates is None and self.model is None:
            raise ConflictError(
                ("covariates",),
                "name the `covariates` to adjust for ([] for none), or an exported `model`.",
            )
        if self.covariates is not None and self.model is not None:
            raise ConflictError(
                ("model",), "a `model` brings its own covariates. Remove `covariates` or `model`."
            )
        for name in self.kind if isinstance(self.kind, dict) else ():
            if name not in self.outcome:
                advice = suggest(name, self.outcome)
                raise ConflictError(("kind", name), f"kind: {name!r} is not an outcome. {advice}")
        for name in self.outcome:
            count = len(self.levels.get(name, ()))
            if count and self.kind_of(name) == "continuous":
                raise ConflictError(
                    ("levels", name),
                    f"the outcome {name!r} is continuous, so it has no levels. "
                    "Remove them, or set `kind: ordinal`.",
                )
            if count == 1 or count > limits.OUTCOME_LEVELS:
                raise ConflictError(
                    ("levels", name),
                    f"the outcome {name!r} needs 2 to {limits.OUTCOME_LEVELS} levels, "
                    f"not {count}. List them as [lowest, ..., highest].",
                )
        return self

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        for key in ("treatment", "covariates", "candidates", "weights", "cluster"):
            value = getattr(self, key)
            roles = dict.fromkeys(self.outcome, "an outcome")
            # Another coefficient may well be scanned along the treatment.
            if key != "treatment" and not (key == "candidates" and self.column):
                roles[self.treatment] = "the treatment"
            for name in (value,) if isinstance(value, str) else value or ():
                if name in roles:
                    raise ConflictError(
                        (key, name), f"{name!r} is {roles[name]}, so it cannot be in `{key}` too."
                    )
        if self.candidates == ():
            raise ConflictError(
                ("candidates",), "`candidates` is empty. Name some, or remove the key."
            )
        if self.keep and not (self.scores or self.influence):
            raise ConflictError(
                ("keep",),
                "`keep` copies columns into scores/ or influence/, and neither is written. "
                "Set `scores: true`, or remove `keep`.",
            )
        return self

    @model_validator(mode="after")
    def _check_inference(self) -> Self:
        for key in ("weights", "cluster"):
            if getattr(self, key) is None:
                continue
            if self.method != "calibrated":
                raise ConflictError(
                    (key,), f"the classic scan cannot use `{key}`. Set `method: calibrated`."
                )
            if self.resampling.scheme == "permutation":
                raise ConflictError(
                    ("resampling", "scheme"),
                    f"with `{key}` the rows are not exchangeable, so a permutation test is not "
                    "valid. Use `scheme: signflip`.",
                )
        if self.cluster is not None and not self.repeats:
            raise ConflictError(
                ("resampling", "repeats"),
                "with `cluster` the p-values come from repeats, so `repeats` cannot be 0. "
                f"Remove it to get {CLUSTER_REPEATS}.",
            )
        if self.resampling.statistics and not self.repeats:
            raise ConflictError(
                ("resampling", "statistics"),
                "there are no repeats whose `statistics` could be written. "
                "Set `resampling.repeats`.",
            )
        return self


def place_of(key: KeyPath, places: Mapping[KeyPath, str]) -> str:
    """Give the place of `key`, or else of the nearest key that holds it."""
    parents = (key[:length] for length in range(len(key), -1, -1))
    return next((places[parent] for parent in parents if parent in places), "the job")


def json_schema() -> dict[str, Any]:
    """Give the JSON Schema with which editors complete and check job files."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Job.model_json_schema()}
