"""The one place that sets Numba's options.

Kernels are serial and release the GIL. Threads and Dask workers run them side by side, so
no Numba threading layer is ever started, and they are safe after `fork`.
"""

import atexit
import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import event
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from tramscan import machine

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
# Kernels pass `np.int64(1)` for `1`, or Numba would compile a helper again for each literal.
Integer = int | np.integer[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILER_BYTES, _PATIENCE_SECONDS = 500e6, 60
_IMPORT = re.compile(r"^ *(?:from|import) [^(\n]*(?:\([^)]*\))?", re.MULTILINE)


class _CompileNotice(event.Listener):
    """Says once what the wait is for; a cached kernel compiles nothing, and so says nothing."""

    given = False

    def on_start(self, _event: event.Event) -> None:
        if not self.given:
            self.given = True
            logging.getLogger("tramscan").warning(
                "Compiling tramscan's kernels for this machine, which takes under a minute. If "
                "this happens in every run, set NUMBA_CACHE_DIR to a folder that you can write to."
            )

    def on_end(self, _event: event.Event) -> None:
        pass


class _Meanwhile(event.Listener):
    """Has other processes fill the cache, since Numba compiles one function at a time in each."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = [f"{__package__}.{name}" for name in modules]

    def on_start(self, _event: event.Event) -> None:
        names, self.modules = [name for name in self.modules if name not in sys.modules], []
        if not names or not sys.executable or hasattr(sys, "frozen"):
            return
        if machine.cores() > 1 and machine.free_memory() > _COMPILER_BYTES * (len(names) + 1):
            env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            for name in names:
                with suppress(OSError):  # Then this process compiles it.
                    command = [sys.executable, "-Pc", f"import {name}"]
                    _compiling[name] = Popen(
                        command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=env
                    )
                    atexit.register(_compiling[name].kill)

    def on_end(self, _event: event.Event) -> None:
        pass


_NOTICE = _CompileNotice()
_compiling: dict[str, Popen[bytes]] = {}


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


def kernel(
    *arguments: Any, reorder: bool = False, meanwhile: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Compile a function for these argument types when its module is imported.

    `reorder` lets sums change their order, which a vectorised reduction needs. If it is not in the
    cache, nor will the modules `meanwhile` be, so other processes compile those side by side.
    """

    def build(function: Function) -> Function:
        # Numba watches a kernel's own file only, but it files the machine code under this name.
        function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename))}"
        with event.install_listener("numba:compile", _NOTICE):
            try:
                compiled = numba.njit(cache=True, **_options(reorder))(function)
                if process := _compiling.pop(function.__module__, None):
                    with suppress(TimeoutExpired):
                        process.wait(_PATIENCE_SECONDS)
                with event.install_listener("numba:compile", _Meanwhile(meanwhile)):
                    _load_or_compile(compiled, arguments)
            except NumbaError:
                raise
            except Exception:  # The cache cannot be written: compile in every process.
                compiled = numba.njit(**_options(reorder))(function)
                compiled.compile(arguments)
        compiled.disable_compile()
        return cast(Function, compiled)

    return build


def _load_or_compile(compiled: Any, arguments: tuple[Any, ...]) -> None:
    try:
        compiled.compile(arguments)
    except NumbaError:
        raise
    except Exception:  # A damaged cache file can raise anything as it is unpickled.
        compiled.recompile()  # This empties the kernel's cache.
        compiled.compile(arguments)
    if compiled.stats.cache_misses:
        _delete_older_builds(compiled.py_func, Path(compiled.stats.cache_path))


def _delete_older_builds(function: Callable[..., Any], folder: Path) -> None:
    module, digest = Path(function.__code__.co_filename), function.__qualname__.rpartition("_")[2]
    for file in folder.glob(f"{module.stem}.*.nb[ic]"):
        if digest not in file.name:
            with suppress(OSError):
                file.unlink()


@cache
def _source_digest(module: Path) -> str:
    """Hash all the source that a module's kernels can reach: its own and that of its imports."""
    folder = Path(__file__).parent
    others = {*folder.rglob("*.py"), *folder.parent.glob("*.py")} - {module}
    digest, reached = hashlib.sha256(), [module]
    for file in reached:
        source = file.read_text(encoding="utf-8")
        digest.update(source.encode())
        words = set(re.findall(r"\w+", " ".join(_IMPORT.findall(source))))
        reached += sorted(other for other in others if other.stem in words and other not in reached)
    return digest.hexdigest()[:12]


def helper(*, reorder: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Compile a function that only kernels call; `inline` for one inside a vectorised loop."""

    def build(function: Function) -> Function:
        options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_options(reorder)}
        return cast(Function, numba.njit(forceinline=inline, **options)(function))

    return build
