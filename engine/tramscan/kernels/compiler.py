"""The one place that sets Numba's options.

Kernels are serial and release the GIL. Threads and Dask workers run them side by side, so
no Numba threading layer is ever started, and they are safe after `fork`.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompileNotice(event.Listener):
    """Says once what the wait is for; a cached kernel compiles nothing, and so says nothing."""

    given = False

    def on_start(self, _event: event.Event) -> None:
        if not self.given:
            self.given = True
            logging.getLogger("tramscan").warning(
                "Compiling tramscan's kernels for this machine, which takes 10 to 20 s. If this "
                "happens in every run, set NUMBA_CACHE_DIR to a folder that you can write to."
            )

    def on_end(self, _event: event.Event) -> None:
        pass


_NOTICE = _CompileNotice()


def reads(dtype: Any, dimensions: int = 1) -> types.Array:
    """Give the type of a contiguous input. Writable arrays convert to it, so one build serves."""
    return types.Array(dtype, dimensions, "C", readonly=True)


def writes(dtype: Any, dimensions: int = 1) -> types.Array:
    """Give the type of a contiguous output."""
    return types.Array(dtype, dimensions, "C")


def _options(reorder: bool) -> dict[str, Any]:
    # Never fastmath=True: it would remove the NaN checks that find missing values.
    fastmath = {"contract", "reassoc", "nsz"} if reorder else {"contract"}
    return {"nogil": True, "error_model": "numpy", "fastmath": fastmath}


def kernel(*arguments: Any, reorder: bool = False) -> Callable[[Function], Function]:
    """Compile a function for these argument types when its module is imported.

    `reorder` lets sums change their order, which a vectorised reduction needs.
    """

    def build(function: Function) -> Function:
        compiled = numba.njit(**_options(reorder))(function)
        with suppress(RuntimeError):  # No folder is writable: compile in every process.
            compiled.enable_caching()
        with event.install_listener("numba:compile", _NOTICE):
            compiled.compile(arguments)
        compiled.disable_compile()
        return cast(Function, compiled)

    return build


def helper(*, reorder: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Compile a function that only kernels call; `inline` for one inside a vectorised loop."""

    def build(function: Function) -> Function:
        options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_options(reorder)}
        return cast(Function, numba.njit(forceinline=inline, **options)(function))

    return build
