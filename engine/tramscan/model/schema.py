"""A model as the JSON document that docs/models.md describes.

The schema is written for pydantic's core, which loads in a fraction of pydantic's own time.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from tramscan.errors import InputError
from tramscan.model.parameters import (
    ComplexShift,
    Convergence,
    Intercept,
    LinearShift,
    Model,
    Network,
    Node,
    Variable,
    VaryingCoefficient,
)

FORMAT = "tramscan-model"
VERSION = 1

_TERM_NAMES = {LinearShift: "LS", ComplexShift: "CS", VaryingCoefficient: "VC"}

Named = TypeVar("Named", Variable, Node)


def to_json(model: Model) -> bytes:
    """Write the document. Its format and version come first, where readers look for them."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "variables": list(model.variables.values()),
        "nodes": list(model.nodes.values()),
        "refused": dict(model.refused),
    }
    return json.dumps(document, default=_plain, allow_nan=False, separators=(",", ":")).encode()


def from_json(document: bytes) -> Model:
    """Read the document, checking its keys and types."""
    try:
        with np.errstate(over="ignore"):  # A weight past float32 is refused as infinite.
            return _VALIDATOR.validate_json(document, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its text"
        raise InputError(f"at {place[:200]}: {first['msg'][:200]}") from None


def _plain(part: Any) -> Any:
    if isinstance(part, np.ndarray | np.generic):
        return part.tolist()
    tag = {"term": _TERM_NAMES[type(part)]} if type(part) in _TERM_NAMES else {}
    return tag | {field.name: getattr(part, field.name) for field in fields(part)}


def _record(build: Callable[..., Any], **keys: CoreSchema) -> CoreSchema:
    """Describe an object with exactly these keys. Those that only label it are not passed on."""
    typed = {key: schema.typed_dict_field(value) for key, value in keys.items()}
    passed = keys.keys() - {"format", "version", "term"}
    return schema.no_info_after_validator_function(
        lambda values: build(**{key: values[key] for key in passed}),
        schema.typed_dict_schema(typed, extra_behavior="forbid"),
    )


def _many(item: CoreSchema, build: Callable[[list[Any]], Any] = tuple) -> CoreSchema:
    return schema.no_info_after_validator_function(build, schema.list_schema(item, fail_fast=True))


def _array(item: CoreSchema, dtype: type) -> CoreSchema:
    return _many(item, lambda values: np.array(values, dtype))


def _by_name(parts: list[Named]) -> dict[str, Named]:
    named = {part.name: part for part in parts}
    if len(named) < len(parts):
        raise ValueError("a name is repeated")
    return named


def _one_of(*values: Any) -> CoreSchema:
    return schema.literal_schema(list(values))


_TEXT = schema.str_schema()
_FLAG = schema.bool_schema()
_COUNT = schema.int_schema(ge=0)
_NUMBER = schema.float_schema(allow_inf_nan=False)
_VECTOR = _array(_NUMBER, np.float64)

_NETWORK = _record(
    Network,
    inputs=_many(_TEXT),
    input_center=_VECTOR,
    input_scale=_VECTOR,
    weights=_many(_array(_many(_NUMBER), np.float32)),
    biases=_many(_array(_NUMBER, np.float32)),
    activation=_one_of("relu", "sigmoid", "tanh"),
)
_TERMS = {
    "LS": _record(LinearShift, term=_TEXT, parent=_TEXT, weights=_VECTOR, center=_NUMBER),
    "CS": _record(ComplexShift, term=_TEXT, network=_NETWORK),
    "VC": _record(
        VaryingCoefficient,
        term=_TEXT,
        treatment=_TEXT,
        beta0=_NUMBER,
        center=_NUMBER,
        network=schema.nullable_schema(_NETWORK),
        centered=_FLAG,
    ),
}
_INTERCEPT = _record(
    Intercept,
    kind=_one_of("cutpoints", "bernstein", "spline", "affine"),
    values=schema.nullable_schema(_VECTOR),
    networks=_many(_NETWORK),
    lower=_NUMBER,
    upper=_NUMBER,
    bound=_NUMBER,
)
_CONVERGENCE = _record(
    Convergence,
    converged=_FLAG,
    iterations=_COUNT,
    log_likelihood=_NUMBER,
    max_abs_score=_NUMBER,
    rows_used=_COUNT,
    rows_dropped=_COUNT,
)
_NODE = _record(
    Node,
    name=_TEXT,
    intercept=_INTERCEPT,
    terms=_many(schema.tagged_union_schema(_TERMS, discriminator="term")),
    convergence=schema.nullable_schema(_CONVERGENCE),
)
_VARIABLE = _record(
    Variable,
    name=_TEXT,
    levels=schema.nullable_schema(_many(_TEXT)),
    ordered=_FLAG,
    parents=_many(_TEXT),
)
_VALIDATOR = SchemaValidator(
    _record(
        Model,
        format=_one_of(FORMAT),
        version=_one_of(VERSION),
        variables=_many(_VARIABLE, _by_name),
        nodes=_many(_NODE, _by_name),
        refused=schema.dict_schema(_TEXT, _TEXT),
    )
)
