"""How demur hands a function to numba."""

import logging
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
