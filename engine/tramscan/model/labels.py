"""Give a flow's level codes the labels that a cohort stores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tramscan.errors import InputError, listing
from tramscan.model.parameters import Model, Variable


def level_codes(count: int) -> tuple[str, ...]:
    """Give the levels of a flow's ordinal variable, which knows no labels."""
    return tuple(str(code) for code in range(count))


def with_labels(model: Model, levels: Mapping[str, Sequence[str]]) -> Model:
    """Rename a flow's codes by position, and check that any other levels are among `levels`.

    A fit of our own stores the cohort's labels, even where they read 0, 1, 2. Renaming those
    would attach its coefficients to the wrong rows. Names that the model lacks are ignored.
    """
    from_flow = not model.convergence
    variables = dict(model.variables)
    for name, labels in levels.items():
        if name in variables:
            variables[name] = _labelled(variables[name], tuple(labels), from_flow)
    return model if variables == model.variables else replace(model, variables=variables)


def _labelled(variable: Variable, labels: tuple[str, ...], from_flow: bool) -> Variable:
    name, known = variable.name, variable.levels
    if known is None:
        raise InputError(f"The model treats {name!r} as a number. Remove it from `levels`.")
    if len(set(labels)) < len(labels):
        raise InputError(f"`levels` repeats a label of {name!r}. List each label once.")
    if from_flow and known == level_codes(len(known)):
        if len(labels) != len(known):
            raise InputError(
                f"The model has {len(known)} levels of {name!r}, but `levels` lists "
                f"{len(labels)}: {listing(labels)}. List one label for each code, in order."
            )
        return replace(variable, levels=labels)
    if absent := sorted(set(known) - set(labels)):
        raise InputError(
            f"The model has the levels {listing(known)} of {name!r}, but `levels` lacks "
            f"{listing(absent)}. List the model's own labels, or remove {name!r} from `levels`."
        )
    return variable
