"""A design: a node's outcome, regressors and offsets, in the form that the kernels take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tramscan.errors import InputError
from tramscan.kernels import latent
from tramscan.scan.inputs import Floats
from tramscan.scores.features import Feature
from tramscan.storage.chunks import Chunk

NOTHING = np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class Regressor:
    """`(feature - center) * scale`, or the same of the indicator of one `level` of it.

    A "term" is a coefficient of the model, of the variable `parent`. The other roles only make
    a refit flexible: a "spline" of a parent, a "modifier" times the treatment, and a "stretch"
    of the transform, whose derivative in the outcome is `slope`.
    """

    name: str
    parent: str
    feature: Feature
    level: int = -1
    center: float = 0.0
    scale: float = 1.0
    role: Literal["term", "spline", "modifier", "stretch"] = "term"
    slope: Feature | None = None


@dataclass(frozen=True, eq=False)
class Design:
    """Parameters are `size` for the intercept, then one for each regressor, stretches first.

    The intercept's are the cutpoints, or else the first Bernstein control point over `domain`
    and the increments. A row with NaN anywhere, or with weight zero, is not used.
    `row_cutpoints`, of a complex intercept, give scores but cannot be fitted.
    """

    name: str
    outcome: Feature
    ordinal: bool
    size: int
    regressors: tuple[Regressor, ...]
    domain: tuple[float, float] = (0.0, 1.0)
    offset: Feature | None = None
    row_cutpoints: Feature | None = None
    weight: Feature | None = None
    weight_scale: float = 1.0

    @property
    def _slots(self) -> list[Feature | None]:
        features = [self.outcome, self.weight, self.offset, *(r.feature for r in self.regressors)]
        return features + [r.slope for r in self.regressors if r.slope is not None]

    @property
    def features(self) -> list[Feature]:
        """The distinct features with one value a row."""
        return [feature for feature in dict.fromkeys(self._slots) if feature is not None]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns to read."""
        features = self.features + ([self.row_cutpoints] if self.row_cutpoints else [])
        return tuple(dict.fromkeys(name for feature in features for name in feature.columns))

    @property
    def width(self) -> int:
        """The number of parameters."""
        return self.size + len(self.regressors)

    @property
    def row_bytes(self) -> int:
        """What its features take for each row, at most."""
        return 8 * len(self.features) + (16 * self.size if self.row_cutpoints else 0)

    def index(self, name: str) -> int:
        """Give the place of a term among the regressors."""
        return next(i for i, r in enumerate(self.regressors) if (r.name, r.role) == (name, "term"))

    def with_regressors(self, regressors: Any) -> "Design":
        """Give the same design with other regressors."""
        return replace(self, regressors=tuple(regressors))

    def call(self, kernel: Callable[..., Any], chunk: Chunk, *arguments: Any) -> Any:
        """Run a kernel of `tramscan.kernels.tiles` on the chunk, which keeps the arrays alive."""
        addresses, coding = chunk.derived(self, lambda: self._layout(chunk))
        try:
            return kernel(addresses, coding, chunk.rows, *arguments)
        except FloatingPointError:
            raise self._fault(chunk) from None

    @cached_property
    def _coding(self) -> Floats:
        lower, upper = self.domain
        coding = [(-1, lower, 1.0 / (upper - lower)), (-1, 0.0, self.weight_scale), (-1, 0.0, 1.0)]
        coding += [(r.level, r.center, r.scale) for r in self.regressors]
        coding += [(-1, 0.0, r.scale * (upper - lower)) for r in self.regressors if r.slope]
        return np.array(coding, np.float64)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_coding"}

    def _layout(self, chunk: Chunk) -> tuple[Any, Floats]:
        addresses = {feature: _address(feature.values(chunk), chunk) for feature in self.features}
        return np.array([addresses[f] if f else 0 for f in self._slots], np.int64), self._coding

    def _fault(self, chunk: Chunk) -> InputError:
        for feature in self.features:
            if (infinite := np.isinf(feature.values(chunk))).any():
                return InputError(
                    f"Column {feature.columns[0]!r} is infinite in row "
                    f"{chunk.start + infinite.argmax():,} (counting from 0). "
                    "Correct the value, or make it missing."
                )
        assert self.weight is not None
        weights = self.weight.values(chunk)
        others = np.sum([f.values(chunk) for f in self.features if f is not self.weight], axis=0)
        row = int((~(weights >= 0) & ~np.isnan(others)).argmax())
        return InputError(
            f"The `weights` column {self.weight.columns[0]!r} is "
            f"{'negative' if weights[row] < 0 else 'missing'} in row {chunk.start + row:,} "
            "(counting from 0). Give every row a weight of zero or more."
        )


def _address(values: Floats, chunk: Chunk) -> int:
    # Kernels trust the address, so anything else would read stray memory.
    if values.dtype != np.float64 or values.shape != (chunk.rows,) or not values.flags.c_contiguous:
        raise TypeError("a feature must give one contiguous float64 for each row")
    return values.ctypes.data


@dataclass(frozen=True, eq=False)
class Fitted:
    """A design with values for its parameters."""

    design: Design
    parameters: Floats

    def latent(self, chunk: Chunk, forms: Floats, moments: Floats = NOTHING) -> Floats:
        """Give rows of `r`, `w`, the weight, and the linear `forms` of `[1, regressors]`."""
        design = self.design
        out = np.empty((0 if moments.size else 3 + len(forms), chunk.rows))
        cutpoints = NOTHING if design.row_cutpoints is None else design.row_cutpoints.values(chunk)
        intercept = design.size, design.ordinal, cutpoints
        design.call(latent.latent_rows, chunk, self.parameters, *intercept, forms, out, moments)
        return out

    def recoded(self, design: Design) -> "Fitted":
        """Give the same function in a design with other centers and scales, or more regressors."""
        size, old = self.design.size, self.design.regressors
        known = {
            (r.name, r.role): (r, value)
            for r, value in zip(old, self.parameters[size:], strict=True)
        }
        parameters = np.concatenate([self.parameters[:size], np.zeros(len(design.regressors))])
        constant = 0.0
        for place, new in enumerate(design.regressors):
            before, value = known.get((new.name, new.role), (new, 0.0))
            parameters[size + place] = value * before.scale / new.scale
            constant += value * before.scale * (new.center - before.center)
        return Fitted(design, parameters).shifted(constant)

    def shifted(self, constant: float) -> "Fitted":
        """Add a constant to every row's shift."""
        parameters = self.parameters.copy()
        if self.design.ordinal:
            parameters[: self.design.size] -= constant
        else:
            parameters[0] += constant
        return Fitted(self.design, parameters)
