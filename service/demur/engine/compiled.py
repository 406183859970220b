"""How demur hands a function to numba."""

import inspect
import logging
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, *, nogil: bool = False) -> Function:
    """Compile on the first call, and keep the result on disk if that is possible.

    numba keeps it in NUMBA_CACHE_DIR, or else beside the source, or else under the user's home.
    """
    function.__qualname__ += f"_{_stamp(function)}"  # which names its files in the cache
    jit = partial(numba.njit, function, nogil=nogil, error_model="numpy")
    try:
        return cast(Function, jit(cache=True))
    except RuntimeError:  # none of those can be written to, so every start compiles
        return cast(Function, jit())


def compiled_without_gil(function: Function) -> Function:
    """For long work only: on a busy server it can take milliseconds to get the GIL back."""
    return compiled(function, nogil=True)


def inlined(function: Function) -> Function:
    """For a helper that becomes part of the compiled code that calls it. Python can call it too."""
    return cast(Function, register_jitable(forceinline=True)(function))


def _stamp(function: Function) -> str:
    """Hash what a function's file takes from others. numba watches only the file itself."""
    names = function.__globals__
    homes = {str(getattr(value, "__module__", "")) for value in names.values()}
    sources = [
        inspect.getsource(sys.modules[home]) for home in sorted(homes) if home.startswith("demur.")
    ]
    numbers = [value for value in names.values() if isinstance(value, int | float)]
    return f"{zlib.crc32(repr((sources, numbers)).encode()):08x}"


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the pause when a function is not in the cache, once."""

    given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].__module__.startswith("demur."):
            self.given = True
            logging.getLogger(__name__).warning("Compiling for this CPU. It can take a minute.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())
