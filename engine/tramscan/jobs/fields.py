"""The kinds of value a job holds, and pydantic's complaints about them in plain words."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from os import PathLike, fspath
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
)

from tramscan import limits
from tramscan.errors import InputError, listing, suggest

KeyPath = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
MOST_PROBLEMS = 5


class Settings(BaseModel):
    """A frozen group of keys that refuses any other."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ConflictError(ValueError):
    """Keys that are each valid but do not go together; `key` is the one to change."""

    def __init__(self, key: KeyPath, message: str) -> None:
        super().__init__(message)
        self.key = key


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, PathLike):
        value = fspath(value)
    if not isinstance(value, str | Real):
        raise ValueError(
            "expected a single name. Put quotes around a name that holds brackets or a colon"
        )
    text = str(value)
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise ValueError("the text holds a character that no name can have; remove it")
    return text


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("a name cannot be empty")
    return text


def _as_list(value: Any) -> Any:
    if isinstance(value, Mapping | set | frozenset):
        raise ValueError("expected a list in order, such as [a, b]")
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _no_repeats(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{listing(repeated)} is listed more than once; keep one")
    return names


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _as_kind(value: Any) -> Any:
    return "ordinal" if value == "binary" else value


_SCALAR = {"type": ["string", "number", "boolean"]}
_KIND = {"enum": ["ordinal", "continuous", "binary"]}
ONE_OR_MANY = WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})
KIND_OR_KINDS = WithJsonSchema(
    {"anyOf": [_KIND, {"type": "object", "additionalProperties": _KIND}, {"type": "null"}]}
)
AS_LIST = BeforeValidator(_as_list)
NO_REPEATS = AfterValidator(_no_repeats)
NUMBER = BeforeValidator(_not_boolean)

Label = Annotated[str, BeforeValidator(_as_text)]
Name = Annotated[Label, AfterValidator(_not_empty), WithJsonSchema(_SCALAR)]
Names = Annotated[
    tuple[Name, ...],
    Field(max_length=limits.CANDIDATES),
    AS_LIST,
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    ONE_OR_MANY,
]
Labels = Annotated[
    tuple[Label, ...],
    Field(min_length=1, max_length=limits.LEVELS),
    AS_LIST,
    NO_REPEATS,
    ONE_OR_MANY,
]
Kind = Annotated[Literal["ordinal", "continuous"], BeforeValidator(_as_kind)]
Size = Annotated[
    ByteSize,
    Field(gt=0),
    NUMBER,
    WithJsonSchema({"type": ["string", "integer"], "examples": ["500MB", "2GiB"]}),
]


def validated(
    model_class: type[Model],
    mapping: Mapping[str, Any],
    locate: Callable[[KeyPath], str] | None = None,
) -> Model:
    """Build `model_class`, or raise an InputError that names each bad key and where it stands."""
    try:
        return model_class.model_validate(dict(mapping))
    except ValidationError as error:
        problems = error.errors()
    # A misspelt key is also a missing one, and a list of bad names is also too short.
    if any(problem["type"] == "extra_forbidden" for problem in problems):
        problems = [problem for problem in problems if problem["type"] != "missing"]
    inner = {problem["loc"][:-1] for problem in problems}
    problems = [problem for problem in problems if problem["loc"] not in inner] or problems
    lines = []
    for problem in problems[:MOST_PROBLEMS]:
        key, message = _explain(model_class, problem)
        lines.append(f"{locate(key)}: {message}" if locate else message)
    raise InputError("\n".join(lines))


def _explain(model_class: type[BaseModel], problem: Mapping[str, Any]) -> tuple[KeyPath, str]:
    key: KeyPath = tuple(part for part in problem["loc"] if not str(part).startswith("["))
    dotted = ".".join(part for part in key if isinstance(part, str))
    context, given = problem.get("ctx", {}), problem["input"]
    match problem["type"]:
        case "value_error" if isinstance(context["error"], ConflictError):
            return key + context["error"].key, str(context["error"])
        case "extra_forbidden":
            return key, f"unknown key {dotted!r}. {_nearest_key(model_class, key)}"
        case "missing":
            return key, f"the key {dotted!r} is required; add it."
        case "value_error":
            reason = str(context["error"])
        case "too_long":
            reason = f"at most {context['max_length']:,} entries are allowed"
        case "too_short":
            reason = "the list cannot be empty"
        case "model_type" | "dict_type":
            reason = "expected keys with values, written as {key: value}"
        case "byte_size" | "byte_size_unit" | "byte_size_type":
            reason = "expected a size such as 500MB or 2GiB"
        case "bool_parsing" | "bool_type":
            reason = "expected true or false"
        case _:
            reason = problem["msg"].replace("Input should", "must").split(", unable")[0]
            if isinstance(given, str | Real):
                reason += f", not {given!r:.60}"
    return key, f"{dotted}: {reason}."


def _nearest_key(model_class: type[BaseModel], key: KeyPath) -> str:
    """Suggest a key of the same group, or the group where this very key belongs."""
    groups: dict[KeyPath, type[BaseModel]] = {(): model_class}
    for name, field in model_class.model_fields.items():
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, Settings):
                groups[name,] = option
    for place, group in groups.items():
        if key[-1] in group.model_fields:
            return f"It belongs under {place[0]!r}." if place else "It belongs at the top level."
    return suggest(str(key[-1]), groups[key[:-1]].model_fields)
