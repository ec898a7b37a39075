"""The part of tramdag's serialised spec that we understand. Anything else is refused by name."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tramscan import limits
from tramscan.errors import InputError

Size = Annotated[int, Field(ge=1, le=limits.TRANSFORM_PARAMETERS)]


class Strict(BaseModel):
    """An option that we do not know might change what the weights mean."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class TermSpec(Strict):
    """One term. Its options are checked later, so that they cost only their own node."""

    term: str
    parents: tuple[str, ...]
    options: dict[str, Any]


class NodeSpec(Strict):
    """One node, its intercept first."""

    kind: Literal["continuous", "ordinal"]
    levels: Annotated[int, Field(ge=2, le=limits.LEVELS)] | None = None
    terms: Annotated[tuple[TermSpec, ...], Field(min_length=1)]

    @property
    def parents(self) -> tuple[str, ...]:
        """The parents of all terms, each once."""
        return tuple(dict.fromkeys(parent for term in self.terms for parent in term.parents))


class NetworkOptions(Strict):
    """The options of a CS term, which the other terms with networks share."""

    units: tuple[int, ...]
    activation: Literal["relu", "sigmoid", "tanh"]
    batch_norm: bool
    input_transform: Any


class VaryingOptions(NetworkOptions):
    """The options of a VC term."""

    penalty: float
    propensity: str | None


class TransformOptions(Strict):
    """The settings of `h`. `range_q` has left its mark in the stored range."""

    n_coeffs: Size = 20
    bins: Size = 8
    bound: float = 5.0
    range_q: float = 0.05


class InterceptOptions(NetworkOptions):
    """The options of a simple or complex intercept."""

    transform: Literal["bernstein", "spline", "affine"] | None
    transform_kwargs: TransformOptions
    allow_interaction: bool


class EdgeSpec(Strict):
    """A node of tramdag 0.2.0, which names a kind of term for each parent."""

    kind: str
    parents: dict[str, Literal["ls", "cs", "ci"]]
    levels: int | None = None
    transform: str | None = None
    transform_kwargs: dict[str, Any] = {}

    def as_terms(self) -> dict[str, Any]:
        """Spell the node as later releases do. Its networks had one fixed shape."""
        fixed = {"activation": "relu", "batch_norm": False, "input_transform": None}
        transform = {"transform": self.transform, "transform_kwargs": self.transform_kwargs}
        options = {
            "ci": {"units": (8, 8), "allow_interaction": True, **fixed, **transform},
            "cs": {"units": (64, 128, 64), **fixed},
            "ls": {},
        }
        joint = [parent for parent, term in self.parents.items() if term == "ci"]
        terms = [{"term": "I", "parents": joint, "options": options["ci"]}]
        terms += [
            {"term": term.upper(), "parents": [parent], "options": options[term]}
            for parent, term in self.parents.items()
            if term != "ci"
        ]
        return {"kind": self.kind, "levels": self.levels, "terms": terms}


Parsed = TypeVar("Parsed", bound=Strict)


def parse(kind: type[Parsed], value: Any, label: str) -> Parsed:
    """Check one part of a spec. `label` names it in the message."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "form"
        if first["type"] == "missing":
            raise InputError(f"{label} lacks `{place}`") from None
        shown = first["input"] if isinstance(first["input"], str | int | float) else "..."
        reason = "tramscan does not know it" if first["type"] == "extra_forbidden" else first["msg"]
        raise InputError(f"{label} has an unsupported `{place}` = {shown!r} ({reason})") from None


def parse_spec(spec: Any) -> dict[str, NodeSpec]:
    """Read the nodes of either release."""
    if not (isinstance(spec, dict) and spec and all(isinstance(name, str) for name in spec)):
        raise InputError("its spec names no nodes")
    nodes = {}
    for name, entry in spec.items():
        label = f"node {name!r}"
        if isinstance(entry, dict) and "terms" not in entry:
            entry = parse(EdgeSpec, entry, label).as_terms()
        node = nodes[str(name)] = parse(NodeSpec, entry, label)
        if (node.kind == "ordinal") != (node.levels is not None):
            raise InputError(f"the `levels` of {label} do not suit its kind")
        if unknown := [parent for parent in node.parents if parent not in spec]:
            raise InputError(f"{label} has the unknown parent {unknown[0]!r}")
    return nodes
